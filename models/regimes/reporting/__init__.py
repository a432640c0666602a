"""Tables, plots and the HTML report of each result type. Plotly and pandas are imported on first use."""
