// Saving a validation report. A plain link would not do, because it cannot send the key.

import { address, modelPath, request } from "../server/api.js";
import { runInPageScope } from "../server/page-scope.js";
import { fill, h, prose } from "../ui/dom.js";

export function reportButton(name, version) {
  const problem = h("span.note", { role: "alert" });

  async function onclick({ target }) {
    target.disabled = true;
    try {
      const url = address(modelPath(name, "/evaluation"), { version, format: "html" });
      const href = URL.createObjectURL(await runInPageScope(async (signal) => (await request(url, { signal })).blob()));
      h("a", { href, download: `${name}-v${version}-validation.html` }).click();
      URL.revokeObjectURL(href);
      fill(problem);
    } catch (error) {
      fill(problem, prose(error.message));
    }
    target.disabled = false;
  }

  return h("div.row.actions", problem, h("button", { onclick, "data-key": "report" }, "Download the report"));
}
