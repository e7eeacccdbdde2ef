use super::*;

fn words(line: &str) -> Vec<OsString> {
    std::iter::once("rollwright").chain(line.split_whitespace()).map(OsString::from).collect()
}

fn parsed(line: &str) -> (Common, Verb) {
    parse(&words(line)).unwrap()
}

#[test]
fn the_definition_is_consistent() {
    command().debug_assert();
}

#[test]
fn repeatable_flags_on_both_sides_of_the_verb_add_up_in_order() {
    let (common, _) = parsed("-f a --profile x --env-file e1 up -f b --file c --profile y --env-file e2");
    assert_eq!(common.files, ["a", "b", "c"].map(PathBuf::from));
    assert_eq!(common.profiles, ["x", "y"]);
    assert_eq!(common.env_files, ["e1", "e2"].map(PathBuf::from));
}

#[test]
fn the_last_value_of_a_single_flag_wins() {
    let (common, _) = parsed("-p a --format json --data-dir 1 daemon --data-dir 2 status -p b");
    assert_eq!(common.project_name.as_deref(), Some("b"));
    assert_eq!(common.data_dir, Some("2".into()));
    assert!(common.json);
    assert!(!parsed("--format json config --format yaml").0.json);
}

#[test]
fn f_means_follow_after_logs_and_events() {
    let (common, Verb::Logs(logs)) = parsed("-f a logs -f web --file b --tail 5") else { panic!() };
    assert_eq!(common.files, ["a", "b"].map(PathBuf::from));
    assert_eq!((logs.follow, logs.tail, logs.services[0].as_str()), (true, Tail(Some(5)), "web"));
    assert!(matches!(parsed("events -f").1, Verb::Events(Events { follow: true })));
}

#[test]
fn compose_habits_are_accepted_and_up_still_waits() {
    let (_, Verb::Up(up)) = parsed("up -d --wait --build --pull always web") else { panic!() };
    assert!(!up.no_wait);
    assert!(matches!(parsed("ps -a").1, Verb::Status(Status { all: true, .. })));
}

#[test]
fn every_word_after_the_service_belongs_to_the_command() {
    for (line, command) in [
        ("exec -p shop -it --index 2 web tail -f log -p 1 --help -- x", "tail -f log -p 1 --help -- x"),
        ("-p shop exec --slot 2 web -T --format json", "-T --format json"),
        ("-p shop exec --slot 2 web -- ls -l", "ls -l"),
    ] {
        let (common, Verb::Exec(exec)) = parsed(line) else { panic!() };
        assert_eq!(common, Common { project_name: Some("shop".into()), ..Common::default() });
        assert_eq!((exec.slot, exec.no_tty), (Some(2), false));
        let (service, program, arguments) = exec.parts().unwrap();
        let command = &words(command)[1..];
        assert_eq!((service.as_str(), program, arguments), ("web", &*command[0], &command[1..]));
    }
}

#[test]
fn p_means_publish_after_run() {
    let (common, Verb::Run(run)) = parsed("-p shop run --rm -it -p 80 web -- ls -p 1") else { panic!() };
    assert_eq!((common.project_name.as_deref(), &run.publish[..]), (Some("shop"), &["80".to_owned()][..]));
    assert!(run.interactive && run.command() == ["ls", "-p", "1"]);
    let (_, Verb::Run(run)) = parsed("run --interactive=false web") else { panic!() };
    assert!(!run.interactive && run.command().is_empty());
}

#[test]
fn only_the_words_after_two_dashes_belong_to_an_action() {
    let (common, Verb::Action(action)) = parsed("action db backup --slots 2 -p shop -- -p --slots 1") else {
        panic!()
    };
    assert_eq!((common.project_name.as_deref(), action.slots), (Some("shop"), "2".parse().ok()));
    assert_eq!(action.arguments, ["-p", "--slots", "1"]);
}

#[test]
fn bad_values_are_usage_errors_that_say_what_to_write() {
    for (line, advice) in [
        ("scale web", "SERVICE=N"),
        ("scale web=-1", "whole number"),
        ("scale web=50001", "0 to 50000"),
        ("scale a/b=1", "service name"),
        ("rollback 0", "history"),
        ("logs --tail some", "number of lines"),
        ("logs a&b", "service name"),
        ("up --pull sometimes", "always"),
        ("up --wait --no-wait", "cannot be used with"),
        ("up --build --no-build", "cannot be used with"),
        ("exec web", "COMMAND"),
        ("exec --index 0 web sh", "1.."),
        ("exec -e =1 web sh", "NAME=VALUE"),
        ("ls --format xml", "json"),
    ] {
        let error = parse(&words(line)).unwrap_err();
        assert!(error.use_stderr() && error.to_string().contains(advice), "{line}: {error}");
    }
}

#[test]
fn json_is_recognised_in_a_line_that_does_not_parse() {
    assert!(asks_for_json(&words("nonsense --format json")));
    assert!(asks_for_json(&words("--format=json nonsense")));
    assert!(!asks_for_json(&words("up json")));
}

#[test]
fn dockers_config_verbs_point_to_configs() {
    let usage = parse(&words("config create site site.conf")).unwrap_err().to_string();
    assert!(usage.contains("use `configs create`"), "{usage}");
}
