"""Background work on DBOS: retraining, walk-forward refits, credible intervals and provider refreshes."""
