//! Who may use the dashboard, and what it does when things go wrong.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use model::rollout::RolloutState;
use rustix::process::Signal;
use serde_json::json;

use super::served::Served;
use super::{echo, held, say};
use crate::harness::{Machine, PATIENCE, Port, Running, Sandbox, Service, process, wait_until};

#[test]
fn it_listens_only_on_loopback_and_each_address_signs_in_once() {
    let (sandbox, port) = (Sandbox::new(), Port::reserve());
    sandbox.run("dashboard --port 0.0.0.0:7800").exits(2).says("127.0.0.1 and nowhere else");
    let line = ["dashboard", "--port", &port.number.to_string()];
    let holder = port.occupy();
    sandbox.run(&line.join(" ")).exits(2).says("already in use");
    drop(holder);
    wait_until("the port is free", || crate::harness::is_free(port.number));

    let (running, mut keyboard) = Running::at_keyboard(sandbox.command(&line));
    let served = Served::of(running);
    assert_eq!(served.port, port.number);
    // A socket on all addresses would take this one too.
    assert!(TcpStream::connect(("127.0.0.2", port.number)).is_err());
    keyboard.write_all(b"\n").unwrap();
    for url in [served.url(1), served.url(0), served.new_url()] {
        assert_eq!([served.redeem(&url).status, served.redeem(&url).status], [200, 401]);
    }
    assert_eq!(served.redeem("#sign-in=").status, 401);

    served.frames(&served.sign_in(), "/").is_away();
    served.running.interrupt();
    served.running.finish().exits(0).says("no daemon is running");
    assert!(!sandbox.data.root().exists());
}

#[test]
fn nothing_is_shown_or_done_without_the_key_or_for_another_site() {
    let sandbox = Sandbox::running([held("v1")]);
    sandbox.up([held("v2")]).exits(5);
    let served = Served::of(sandbox.start("dashboard --format json"));
    let (key, token) = (served.sign_in(), format!("Bearer {}", served.url(0).split_once('=').unwrap().1));
    let abort = json!({"stack": "shop", "rollout": 2, "verb": "abort"}).to_string();
    let other_port = format!("http://127.0.0.1:{}", sandbox.port());
    for (status, headers) in [
        (401, vec![("authorization", "")]),
        (401, vec![("authorization", "Bearer ")]),
        (401, vec![("authorization", &*token)]),
        (401, vec![("authorization", &key[..key.len() - 1])]),
        (403, vec![("host", "shop.example"), ("origin", "http://shop.example")]),
        (403, vec![("host", "")]),
        (403, vec![("origin", "https://shop.example")]),
        (403, vec![("origin", "null")]),
        (403, vec![("origin", &*other_port)]),
        (403, vec![("sec-fetch-site", "same-site")]),
        (403, vec![("sec-fetch-site", "cross-site")]),
    ] {
        let headers = [&[("authorization", &*key)], &headers[..]].concat();
        let statuses = [("GET /live/stacks/shop", ""), ("POST /order", &*abort)]
            .map(|(line, body)| served.ask(line, &headers, body).status);
        assert_eq!(statuses, [status; 2], "{headers:?}");
    }
    assert_eq!(served.ask("POST /order", &[("authorization", &key), ("origin", "")], &abort).status, 403);
    assert_eq!(served.ask("POST /order", &[("authorization", &key)], &" ".repeat(5_000)).status, 413);
    assert_eq!(sandbox.rollout().state, RolloutState::Paused);

    let link = [("origin", ""), ("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
    let shell = served.ask("GET /stacks/shop", &link, "");
    assert!(shell.status == 200 && !shell.body.contains("shop"), "{shell:?}");
    for answer in [shell, served.redeem(&served.url(0)), served.ask("GET /", &[("host", "shop.example")], "")]
    {
        let policy = &answer.headers["content-security-policy"];
        assert!(
            policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"),
            "{policy}"
        );
        assert_eq!(
            [&answer.headers["referrer-policy"], &answer.headers["cache-control"]],
            ["no-referrer", "no-store"]
        );
        assert!(!answer.headers.contains_key("set-cookie"));
    }
    assert_eq!(served.ask("GET /v1/stacks", &[("authorization", &key)], "").status, 404);

    // As through `ssh -L`.
    let forwarded = [("authorization", &*key), ("host", "localhost:1"), ("origin", "http://localhost:1")];
    assert_eq!(served.ask("POST /order", &forwarded, &abort).status, 200);
    assert_eq!(sandbox.rollout().state, RolloutState::Aborted);
}

#[test]
fn an_order_acts_only_on_the_rollout_and_the_step_that_were_seen() {
    let sandbox = Sandbox::running([held("v1")]);
    sandbox.up([held("v2")]).exits(5);
    sandbox.up([held("v3")]).exits(5);
    let served = Served::start(&sandbox);
    let key = served.sign_in();
    let promote = json!({"promote": {"service": "web", "step": 1, "all": false}});
    for verb in [json!("pause"), json!("resume"), json!("abort"), promote.clone(), json!({"rollback": {}})] {
        let answer = served.order(&key, 2, verb);
        assert!(answer.status == 409 && answer.body.contains("the latest of shop is 3"), "{answer:?}");
    }
    assert_eq!((sandbox.rollout().id.0, sandbox.trial().unwrap().step), (3, Some(1)));

    let both = std::thread::scope(|scope| {
        let pressed = [(); 2].map(|()| scope.spawn(|| served.order(&key, 3, promote.clone())));
        pressed.map(|thread| thread.join().unwrap())
    });
    let refused: Vec<_> = both.iter().filter(|answer| answer.status != 200).collect();
    assert!(refused.len() == 1 && refused[0].body.contains("web is now at step 2"), "{both:?}");
    sandbox.run("wait").exits(5).says("step 2 of 2");
    assert!(served.order(&key, 3, promote).body.contains("web is now at step 2"));
    assert!(served.order(&key, 3, json!({"rollback": {"revision": 9}})).body.contains("no revision 9"));
    assert_eq!((sandbox.rollout().id.0, sandbox.trial().unwrap().step), (3, Some(2)));
}

#[test]
fn an_order_is_refused_once_its_stack_was_deployed_anew_or_its_rollout_has_ended() {
    let sandbox = Sandbox::new();
    let deploy = || {
        sandbox.define([Service::web("v1").app("GATE", "never")]);
        sandbox.run("up --no-wait").exits(0);
    };
    deploy();
    let served = Served::start(&sandbox);
    let key = served.sign_in();
    let abort = || {
        let page = served.frames(&key, "/stacks/shop").shows("id=\"abort\"");
        let (_, order) = page.split_once("id=\"abort\"").unwrap().1.split_once("data-order=\"").unwrap();
        order.split('"').next().unwrap().replace("&quot;", "\"")
    };
    let post = |order: &str| served.ask("POST /order", &[("authorization", &key)], order);
    let stale = abort();
    sandbox.run("down").exits(0);
    deploy();
    assert!(post(&stale).body.contains("this is another rollout 1"));
    assert_eq!(sandbox.rollout().state, RolloutState::Running);
    assert_eq!((post(&abort()).status, sandbox.rollout().state), (200, RolloutState::Aborted));
    let resumed = served.order(&key, 1, json!("resume"));
    assert!(resumed.status == 409 && resumed.body.contains("rollout 1 was aborted"), "{resumed:?}");
}

#[test]
fn the_list_of_stacks_tells_a_hold_from_a_pause_by_failure() {
    let sandbox = Sandbox::running([held("v1")]);
    sandbox.up([held("v2")]).exits(5);
    let served = Served::start(&sandbox);
    let mut list = served.frames(&served.sign_in(), "/");
    assert!(list.shows("promote").contains("badge warning"));
    let failing = Service::web("v3").set("command", json!(["false"])).update("failure_action", "pause");
    sandbox.up([failing]).exits(4);
    assert!(list.shows("badge bad").contains("rollout 3 failed and is paused"));
}

#[test]
fn connections_that_never_show_the_key_are_closed_and_lock_nobody_out() {
    let sandbox = Sandbox::new();
    let served = Served::start(&sandbox);
    let mut signed_in = served.frames(&served.sign_in(), "/");
    let connect = || TcpStream::connect(("127.0.0.1", served.port)).unwrap();
    let is_closed = |mut stream: &TcpStream| {
        stream
            .read(&mut [0])
            .map_or_else(|cause| cause.kind() == ErrorKind::ConnectionReset, |count| count == 0)
    };
    let idle: Vec<_> = (0..300).map(|_| connect()).collect();
    served.frames(&served.sign_in(), "/").is_away();
    idle[0].set_nonblocking(true).unwrap();
    assert!(is_closed(&idle[0]), "the oldest makes room");

    let (mut half_a_head, mut half_a_body) = (connect(), connect());
    half_a_head.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    let head = "POST /sign-in HTTP/1.1\r\nhost: localhost\r\norigin: http://localhost\r\ncontent-length: 9";
    write!(half_a_body, "{head}\r\n\r\n1").unwrap();
    for stream in [&idle[299], &half_a_head, &half_a_body] {
        stream.set_read_timeout(Some(*PATIENCE)).unwrap();
        assert!(is_closed(stream));
    }
    sandbox.up([Service::web("v1")]).exits(0);
    signed_in.shows("shop");
}

#[test]
fn pages_say_when_the_daemon_is_away_and_go_on_once_it_is_back() {
    let sandbox = Sandbox::new();
    say(&sandbox, "before\n");
    sandbox.up([echo()]).exits(0);
    let served = Served::start(&sandbox);
    let key = served.sign_in();
    let mut pages = ["/", "/stacks/shop", "/stacks/shop/events", "/stacks/shop/logs"]
        .map(|page| served.frames(&key, page));
    pages[3].shows("before");

    let mut one_too_many = served.frames(&key, "/nodes");
    assert!(one_too_many.next().is_some() && one_too_many.next().is_none());

    sandbox.run("daemon stop").exits(0);
    pages.iter_mut().for_each(|page| drop(page.is_away()));
    say(&sandbox, "meanwhile\n");
    sandbox.run("daemon start").exits(0);
    pages.iter_mut().for_each(|page| drop(page.shows("shop")));
    say(&sandbox, "after\n");
    let log = pages[3].shows(">after<");
    assert_eq!(["before", "meanwhile"].map(|line| log.matches(&format!(">{line}<")).count()), [1, 1]);

    let pid = sandbox.daemon().pid;
    process::signal(pid, Signal::STOP);
    pages.iter_mut().for_each(|page| assert_eq!(page.is_away(), "it does not answer"));
    process::signal(pid, Signal::CONT);

    say(&sandbox, &(1..=20_000).map(|number| format!("line {number}\n")).collect::<String>());
    assert_eq!(pages[3].shows(">line 20000<").matches(">line ").count(), 1_000);
    sandbox.run("down").exits(0);
    pages[1].shows("there is no stack shop");
    sandbox.up([Service::web("v1")]).exits(0);
    assert!(!pages[2].shows("web.1").contains("echo"));
}

#[test]
fn over_https_it_has_the_rights_of_its_token() {
    let machine = Machine::new();
    machine.init();
    machine.up([held("v1")]).exits(0);
    machine.up([held("v2")]).exits(5);
    for (role, status, state) in [("read", 409, RolloutState::Paused), ("deploy", 200, RolloutState::Aborted)]
    {
        let token = machine.token(&format!("--role {role}"));
        let served = Served::of(machine.start_remote(&machine.address(), &token, "dashboard"));
        let key = served.sign_in();
        for (page, text) in [("", "Rollout 2"), ("/history", "bundle changed"), ("/logs", "All services")] {
            assert!(!served.frames(&key, &format!("/stacks/shop{page}")).shows(text).contains(&token));
        }
        let answer = served.order(&key, 2, json!("abort"));
        assert_eq!((answer.status, machine.rollout().state), (status, state), "{answer:?}");
    }
}
