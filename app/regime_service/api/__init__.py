"""The HTTP API. A request passes `middleware/` and a thin route in `routers/`; reads are served from `cache/`."""
