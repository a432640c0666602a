// A client generated from the OpenAPI document. It must compile in strict mode without casts.
import { readFile } from "node:fs/promises";
import createClient from "openapi-fetch";
import type { components, paths } from "./api.ts";

const [baseUrl, key, priceFile] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl: baseUrl ?? "", headers: { Authorization: `Bearer ${key}` } });
const params = { path: { name: "desk" } };

function getData<T>(result: { data?: T; error?: components["schemas"]["Problem"] }): T {
  if (result.data === undefined) throw new Error(result.error?.detail);
  return result.data;
}

const body = await readFile(priceFile ?? "", "utf8");
getData(await client.PUT("/v1/admin/datasets/{name}", { params, body, bodySerializer: (content) => content }));
const spec = { prices: "dataset:desk", tags: ["equity"], historical: true };
let { job } = getData(await client.PUT("/v1/admin/models/{name}", { params, body: spec }));
while (!job.finished_at) job = getData(await client.GET("/v1/admin/jobs/{id}", { params: { path: { id: job.id } } }));

const rows = [{ date: "2020-12-31", close: Number(body.trim().split("\n").at(-1)?.split(",")[1]) }];
const push = getData(await client.POST("/v1/admin/datasets/{name}/rows", { params, body: { rows } }));
const answer = getData(await client.GET("/v1/models/{name}/regime", { params }));
const history = getData(await client.GET("/v1/models/{name}/history", { params }));
const viterbi = getData(await client.GET("/v1/models/{name}/viterbi", { params }));
const transitions = getData(await client.GET("/v1/models/{name}/transitions", { params }));
const whatIf = getData(await client.POST("/v1/models/{name}/what-if", { params, body: { returns: [-0.03] } }));
const backtest = getData(await client.POST("/v1/models/{name}/backtest", { params, body: { weights: [1, 0.5, 0] } }));
const monitoring = getData(await client.GET("/v1/models/{name}/monitoring", { params }));
const chain = getData(await client.POST("/v1/chains/analyze", { body: { matrix: [[1]] } }));
const panel = {
  series: { level: { source: "dataset:desk" } },
  by: "cycle",
} satisfies components["schemas"]["ModelSpec-Input"];
const preview = { models: { desk: spec }, dry_run: true };
const applied = getData(await client.POST("/v1/admin/configuration", { body: preview }));
const missing = await client.GET("/v1/models/{name}/states", { params: { path: { name: panel.by } } });

const dates: (string | undefined)[] = [answer.as_of, history.rows.at(-1)?.date, viterbi.rows.at(-1)?.date];
const counts: number[] = [push.added, whatIf.scenarios.length, monitoring.forecast_count, chain.states.length];
const summary = { dates, counts, states: transitions.states, changes: applied.changes, error: missing.error?.code };
console.log(JSON.stringify({ ...summary, strategies: Object.keys(backtest.strategies) }));
