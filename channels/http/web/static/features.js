// Each of these plugs into hooks.js. Pages are listed in this order.

import "./approval.js";
import "./changes.js";
import "./chart.js";
import "./files.js";
import "./evidence.js";
import "./feedback.js";
import "./insights.js";
import "./profile.js";
import "./schedules.js";
import "./table.js";
