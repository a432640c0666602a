// A modal question.

import { fill, h } from "./dom.js";
import { failure, note } from "./pieces.js";

/**
 * Runs `act` if the reader agrees, and resolves to whether it was done. An error is shown in the dialog.
 * What has been sent cannot be called back, so meanwhile the dialog cannot be cancelled.
 */
export function ask({ title, body, action, act }) {
  const problem = h("div", { role: "alert" });
  const submit = h("button.primary", action);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");

  function showSent(isSent) {
    submit.disabled = cancel.disabled = isSent;
    dialog.setAttribute("closedby", isSent ? "none" : "closerequest");
    fill(problem, isSent && note("Sent. Waiting for the server…"));
  }

  async function onsubmit(event) {
    event.preventDefault();
    showSent(true);
    try {
      await act();
      dialog.close("done");
    } catch (error) {
      showSent(false);
      fill(problem, failure("That did not work", error));
    }
  }

  const form = h("form.stack", { onsubmit }, h("h2", title), body, problem, h("div.row.end", cancel, submit));
  const oncancel = (event) => cancel.disabled && event.preventDefault();
  const dialog = document.body.appendChild(h("dialog", { "aria-label": title, oncancel }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}
