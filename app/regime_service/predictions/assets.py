"""Loading the stored assets that a request trades or measures by a model's regimes."""

from collections.abc import Sequence
from typing import NamedTuple

from regime_service import calendars
from regime_service.errors import validate_input
from regime_service.predictions.market_loader import MarketLoader, get_bar_options, get_session_calendar
from regime_service.spec import ModelSpec, get_dataset_name, is_source
from regime_service.store.series import is_wide
from regime_service.store.versions import Version
from regimes.constants import MAX_ASSETS
from regimes.data import Market
from regimes.errors import RegimesError


class AssetSelection(NamedTuple):
    """Each of `assets` is a source or a column of `source`. Without `assets`, every series of `source` is selected."""

    source: str | None
    assets: Sequence[str]

    def load_markets(self, loader: MarketLoader, model_spec: ModelSpec) -> dict[str, Market] | None:
        """Return the market of each asset by name, on the bars of `model_spec`, or None if nothing is selected."""
        specs = self._build_specs(loader, model_spec)
        loader.prefetch_points((spec, None) for spec in specs.values())
        return {name: loader.load_market(spec) for name, spec in specs.items()} or None

    def require_later_closes(self, loader: MarketLoader, version: Version) -> None:
        """Raise `RegimesError` if an asset closes before the model does, so that it cannot trade with `delay=0`."""
        model_calendar = get_session_calendar(loader, version.spec, version.calendars.get("prices"))
        for name, spec in self._build_specs(loader, version.spec).items():
            if calendars.closes_after(model_calendar, get_session_calendar(loader, spec, None)):
                message = f"`{name}` closes before `{version.model}`, so `delay=0` looks ahead. Use 1."
                raise RegimesError(message, reason="delay_too_short", asset=name)

    def list_series(self, loader: MarketLoader) -> dict[str, tuple[str, str | None]]:
        """Return the source and column of each asset by name."""
        assets = self.assets
        if self.source and not assets:
            columns = loader.get_dataset(get_dataset_name(self.source)).columns
            assets = columns if is_wide(columns) else [self.source]
        if len(assets) > MAX_ASSETS:
            message = f"{self.source} has {len(assets):,} columns, and the limit is {MAX_ASSETS}. Name the `assets`."
            raise RegimesError(message, reason="invalid_asset_count", count=len(assets), limit=MAX_ASSETS)
        series: dict[str, tuple[str, str | None]] = {}
        for asset in assets:
            if is_source(asset):
                name, source, column = asset.partition(":")[2], asset, None
            elif self.source:
                name, source, column = asset, self.source, asset
            else:
                message = f"`{asset}` is not a source, such as dataset:{asset}. For a column, give its `source` too."
                raise RegimesError(message, "unknown_asset", reason="assets_require_sources", asset=asset)
            if series.setdefault(name, (source, column)) != (source, column):
                raise RegimesError(f"Two of the `assets` are named `{name}`.", reason="duplicate_assets", assets=[name])
        return series

    def _build_specs(self, loader: MarketLoader, model_spec: ModelSpec) -> dict[str, ModelSpec]:
        specs, bar_options = {}, get_bar_options(model_spec)
        for name, (source, column) in self.list_series(loader).items():
            specs[name] = validate_input(ModelSpec, {"prices": source, "column": column, **bar_options})
            if source.startswith("h15:"):
                raise RegimesError(f"{source} is a rate, not a price.", reason="rate_as_price", source=source)
        return specs
