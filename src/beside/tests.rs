use std::io::Read;
use std::process::{Child, Command, Stdio};

use model::InstanceId;
use model::api::{ExecRequest, TerminalSize};

use super::*;

/// An instance's process, and a command beside it.
struct Session {
    workload: Child,
    input: mpsc::Sender<ExecFrame>,
    output: Incoming,
}

impl Session {
    async fn start(script: &str, terminal: Option<TerminalSize>) -> Self {
        let mut workload = Command::new("/bin/sh");
        workload.args(["-c", "echo; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        workload.envs([
            ("ROLLWRIGHT_STACK", "shop"),
            ("ROLLWRIGHT_SERVICE", "web"),
            ("ROLLWRIGHT_SLOT", "2"),
        ]);
        let mut workload = workload.spawn().unwrap();
        workload.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let (input, body) = outgoing();
        let place = Place::Process("shop.web.2.1".parse::<InstanceId>().unwrap().key, workload.id());
        let session = Self { workload, input, output: Incoming::new(serve(place, body)) };
        let command = ["/bin/sh", "-c", script].map(String::from).into();
        session.tell(ExecControl::Start(ExecRequest { command, terminal, ..ExecRequest::default() })).await;
        session
    }

    async fn tell(&self, control: ExecControl) {
        self.input.send(ExecFrame::Control(control)).await.unwrap();
    }

    async fn line(&mut self) -> String {
        let mut text = String::new();
        while !text.ends_with('\n') {
            let ExecFrame::Stdout(bytes) = self.output.next().await.unwrap() else {
                panic!("after {text:?}")
            };
            text += std::str::from_utf8(&bytes).unwrap();
        }
        text.trim().to_owned()
    }

    /// Stdout, stderr and the exit code.
    async fn end(&mut self) -> (String, String, u8) {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            match self.output.next().await.unwrap() {
                ExecFrame::Stdout(bytes) => stdout.extend(bytes),
                ExecFrame::Stderr(bytes) => stderr.extend(bytes),
                ExecFrame::Control(ExecControl::Exit(code)) => {
                    return (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap(), code);
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.workload.wait();
    }
}

#[tokio::test]
async fn a_command_gets_input_and_its_end_and_gives_both_streams_and_its_code() {
    let mut session = Session::start("cat; echo $ROLLWRIGHT_SLOT >&2; exit 7", None).await;
    session.input.send(ExecFrame::Stdin(b"hello".into())).await.unwrap();
    session.tell(ExecControl::EndOfInput).await;
    assert_eq!(session.end().await, ("hello".into(), "2\n".into(), 7));
}

#[tokio::test]
async fn a_terminal_has_its_size_follows_a_change_and_takes_ctrl_c() {
    let size = |rows, columns| TerminalSize { rows, columns };
    let script = "stty -echo; stty size; read line; stty size; read line";
    let mut session = Session::start(script, Some(size(24, 80))).await;
    assert_eq!(session.line().await, "24 80");
    session.tell(ExecControl::Resize(size(50, 132))).await;
    session.input.send(ExecFrame::Stdin(b"\n".into())).await.unwrap();
    assert_eq!(session.line().await, "50 132");
    session.input.send(ExecFrame::Stdin(vec![3])).await.unwrap();
    assert_eq!(session.end().await.2, 130);
}

#[tokio::test]
async fn a_signal_is_passed_on_and_a_client_that_goes_hangs_up() {
    let mut session = Session::start("echo $$; exec sleep 600", None).await;
    session.line().await;
    session.tell(ExecControl::Signal(15)).await;
    assert_eq!(session.end().await.2, 143);

    let mut session = Session::start("echo $$; exec sleep 600", None).await;
    let folder = format!("/proc/{}/cwd", session.line().await);
    drop(session);
    let has_ended = async {
        while std::fs::read_link(&folder).is_ok() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(60), has_ended).await.unwrap();
}
