//! What surrounds every page.

use maud::{DOCTYPE, Markup, html};
use model::StackName;

use super::text;
use crate::place::Place;
use crate::view::{Context, Page};

/// The document that every address answers with. It holds no data: pages arrive once the browser has signed in.
pub fn shell() -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { "Rollwright" }
                link rel="icon" type="image/svg+xml" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script defer src="/assets/live.js" {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                div #notice role="status" hidden {}
                div #page {}
                main #signed-out .gate hidden {
                    (brand_mark())
                    h1 { "Sign in from your terminal" }
                    p { "Open the address that " code { "rollwright dashboard" } " printed. It works once." }
                    p { "For a new one, press Enter in that terminal." }
                }
                noscript { p.gate { "The dashboard needs JavaScript." } }
                div #result role="status" hidden {}
                div #announce .unseen aria-live="polite" {}
                dialog #confirm aria-labelledby="confirm-title" aria-describedby="confirm-text" {
                    h2 #confirm-title {}
                    p #confirm-text {}
                    p #confirm-error role="alert" hidden {}
                    div.buttons {
                        button #confirm-cancel type="button" autofocus { "Cancel" }
                        button #confirm-ok .primary type="button" { "Confirm" }
                    }
                }
            }
        }
    }
}

/// The page of a place, under its heading and its stack's tabs.
pub fn around(cx: &Context, content: &Markup) -> Page {
    let (stack, section) = match &cx.place {
        Place::Stacks => return bare(cx, "Stacks", content),
        Place::Nodes => return bare(cx, "Nodes", content),
        Place::Stack(stack) => (stack, "Overview".to_owned()),
        Place::History { stack, .. } => (stack, "History".to_owned()),
        Place::Logs { stack, .. } => (stack, "Logs".to_owned()),
        Place::Events(stack) => (stack, "Events".to_owned()),
        Place::Slot { stack, slot } => (stack, slot.to_string()),
    };
    let heading = html! {
        h1 tabindex="-1" { (stack) span.unseen { ": " (section) } }
        (tabs(stack, &section))
    };
    Page { title: format!("{stack} · {section} · Rollwright"), body: body(cx, &heading, content) }
}

/// A page that belongs to no stack.
pub fn bare(cx: &Context, title: &str, content: &Markup) -> Page {
    let heading = html! { h1 tabindex="-1" { (title) } };
    Page { title: format!("{title} · Rollwright"), body: body(cx, &heading, content) }
}

fn body(cx: &Context, heading: &Markup, content: &Markup) -> Markup {
    let is_nodes = matches!(cx.place, Place::Nodes);
    let within_stacks = if matches!(cx.place, Place::Stacks) { "page" } else { "true" };
    html! {
        header #top {
            div.column {
                span.brand { (brand_mark()) "Rollwright" }
                nav aria-label="Main" {
                    a href=(Place::Stacks) aria-current=[(!is_nodes).then_some(within_stacks)] { "Stacks" }
                    a href=(Place::Nodes) aria-current=[is_nodes.then_some("page")] { "Nodes" }
                }
                span.server { (text::plain(&cx.server)) }
                span.link { span.when-live { "Live" } span.when-away { "Offline" } }
            }
        }
        main #main .column tabindex="-1" {
            div #heading { (heading) }
            (content)
        }
    }
}

fn tabs(stack: &StackName, section: &str) -> Markup {
    let tabs = [
        ("Overview", Place::Stack(stack.clone())),
        ("History", Place::History { stack: stack.clone(), from: None, to: None }),
        ("Logs", Place::Logs { stack: stack.clone(), service: None, slot: None }),
        ("Events", Place::Events(stack.clone())),
    ];
    html! {
        nav.tabs aria-label="Stack" {
            @for (name, place) in tabs {
                a href=(place) aria-current=[(name == section).then_some("page")] { (name) }
            }
        }
    }
}

fn brand_mark() -> Markup {
    html! { img.mark src="/assets/icon.svg" alt="" width="20" height="20"; }
}
