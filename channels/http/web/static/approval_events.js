import { Approval } from "./approval.js";
import { eventHandlers } from "./hooks.js";

const approvals = new Map();

eventHandlers.push({
  pending_approval(request, answer) {
    const approval = new Approval(request);
    approvals.set(request.approvalId, approval);
    answer.place(approval.element);
    answer.status("");
    // A screen reader may hold back whatever is marked busy.
    answer.element.ariaBusy = null;
  },

  approval_settled({ approvalId, outcome }) {
    approvals.get(approvalId).settle(outcome);
    approvals.delete(approvalId);
  },
});
