//! The dashboard's files, which are compiled into the binary.

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(super) struct Asset {
    pub(super) path: &'static str,
    pub(super) media_type: &'static str,
    pub(super) text: &'static str,
}

pub(super) const ASSETS: [Asset; 18] = [
    Asset { path: "/", media_type: "text/html; charset=utf-8", text: include_str!("assets/index.html") },
    Asset { path: "/assets/style.css", media_type: "text/css; charset=utf-8", text: include_str!("assets/style.css") },
    Asset { path: "/assets/icon.svg", media_type: "image/svg+xml", text: include_str!("assets/icon.svg") },
    Asset { path: "/assets/main.js", media_type: SCRIPT, text: include_str!("assets/main.js") },
    Asset { path: "/assets/api.js", media_type: SCRIPT, text: include_str!("assets/api.js") },
    Asset { path: "/assets/dom.js", media_type: SCRIPT, text: include_str!("assets/dom.js") },
    Asset { path: "/assets/format.js", media_type: SCRIPT, text: include_str!("assets/format.js") },
    Asset { path: "/assets/widgets.js", media_type: SCRIPT, text: include_str!("assets/widgets.js") },
    Asset { path: "/assets/json.js", media_type: SCRIPT, text: include_str!("assets/json.js") },
    Asset { path: "/assets/chart.js", media_type: SCRIPT, text: include_str!("assets/chart.js") },
    Asset { path: "/assets/overview.js", media_type: SCRIPT, text: include_str!("assets/overview.js") },
    Asset { path: "/assets/cluster.js", media_type: SCRIPT, text: include_str!("assets/cluster.js") },
    Asset { path: "/assets/tasks.js", media_type: SCRIPT, text: include_str!("assets/tasks.js") },
    Asset { path: "/assets/task.js", media_type: SCRIPT, text: include_str!("assets/task.js") },
    Asset { path: "/assets/output.js", media_type: SCRIPT, text: include_str!("assets/output.js") },
    Asset { path: "/assets/children.js", media_type: SCRIPT, text: include_str!("assets/children.js") },
    Asset { path: "/assets/questions.js", media_type: SCRIPT, text: include_str!("assets/questions.js") },
    Asset { path: "/assets/form.js", media_type: SCRIPT, text: include_str!("assets/form.js") },
];
