"""`regimes chain`: Markov chains from a matrix, from observed states or from prices. No server is needed."""

from collections.abc import Callable

import typer

from regime_service.cli.chain import markets, matrices, observations
from regime_service.cli.option_groups import expand_option_groups

_COMMANDS_BY_HELP_PANEL: dict[str, dict[str, Callable[..., None]]] = {
    "From a matrix": {
        "analyze": matrices.analyze_matrix,
        "simulate": matrices.simulate_paths,
        "continuous": matrices.analyze_continuous_chain,
    },
    "From observed states": {
        "estimate": observations.estimate_matrix,
        "events": observations.estimate_generator,
        "logistic": observations.fit_logistic_transitions,
    },
    "From prices": {
        "cycles": markets.estimate_market_cycles,
        "trends": markets.estimate_market_trends,
        "patterns": markets.fit_pattern_chains,
    },
}

app = typer.Typer(help="Markov chains: analyze a matrix, or estimate one from states or prices.", no_args_is_help=True)
for help_panel, commands in _COMMANDS_BY_HELP_PANEL.items():
    for name, command in commands.items():
        app.command(name, rich_help_panel=help_panel)(expand_option_groups(command))
