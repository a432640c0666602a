"""The distributions that models are composed of: transitions and emissions. `regimes.optimization` fits them."""
