"""Translation of frozen snapshots to the field names of this release."""


def rename_fields(value):
    """Return the JSON `value` with each regime's annualized `next_volatility` named `next_annual_volatility`."""
    if isinstance(value, list):
        return [rename_fields(item) for item in value]
    if not isinstance(value, dict):
        return value
    new_names = {"next_volatility": "next_annual_volatility"} if value.keys() & {"occupancy", "share"} else {}
    return {new_names.get(name, name): rename_fields(item) for name, item in value.items()}
