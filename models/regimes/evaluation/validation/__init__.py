"""Out-of-sample backtests of the value at risk, the expected shortfall and the probability of stress."""
