//! One connection from a daemon.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use ipc::Channel;
use serde::Serialize;
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, WeakSender};
use tokio::task::{spawn_local, yield_now};

use super::{Server, upgrade};
use crate::os::pidfd::Pidfd;
use crate::os::procfs;
use crate::wire::{self, Call, Error, Message, Notice, Request};

/// Room for every instance of a large node to exit at once.
const OUTBOX_LENGTH: usize = 1 << 16;
const ATTACH_PATIENCE: Duration = Duration::from_secs(60);

/// Where the answer to one call goes.
struct Caller {
    id: u64,
    outbox: WeakSender<Message>,
}

pub async fn serve(server: Rc<Server>, stream: UnixStream) {
    if let Err(error) = converse(&server, stream).await {
        tracing::debug!("a connection ended: {error}");
    }
    // A later connection's outbox is still open.
    server.context.outbox.borrow_mut().take_if(|outbox| outbox.is_closed());
    server.context.lost_a_reason_to_run.notify_one();
}

async fn converse(server: &Rc<Server>, stream: UnixStream) -> io::Result<()> {
    let daemon = Pidfd::open(wire::peer_pid(&stream)?)?;
    let identity = procfs::stat(daemon.pid())?.map(|stat| stat.identity);
    let (mut reading, mut writing) = wire::split(stream)?;
    let first = tokio::time::timeout(ATTACH_PATIENCE, reading.receive::<Call<Request>>()).await??;
    let Some(Call { request: Request::Attach {}, .. }) = first else { return Ok(()) };
    if server.context.is_closing.get() {
        return Ok(());
    }
    let (outbox, mut queued) = mpsc::channel(OUTBOX_LENGTH);
    let answers = outbox.downgrade();
    server.context.outbox.replace(Some(outbox));
    server.context.notify(Notice::Connected { processes: server.workloads.processes() });
    server.workloads.attach(identity);
    server.daemon.attach(daemon);
    let write = async {
        while let Some(message) = queued.recv().await {
            writing.send(&message).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = write => result,
        result = read(server, &mut reading, answers) => result,
    }
}

async fn read(server: &Rc<Server>, reading: &mut Channel, outbox: WeakSender<Message>) -> io::Result<()> {
    loop {
        let call = match reading.receive::<Call<Value>>().await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => continue,
            result => result?,
        };
        // What a dead daemon left in its socket must not overtake its successor.
        let Some(call) = call.filter(|_| outbox.strong_count() > 0) else { return Ok(()) };
        let caller = Caller { id: call.id, outbox: outbox.clone() };
        match serde_json::from_value(call.request) {
            Ok(request) => handle(server, request, reading, caller),
            Err(error) => caller.refuse(format!("the supervisor does not know this request: {error}")),
        }
        // Answers, exits and output get their turn within a burst of starts.
        yield_now().await;
    }
}

/// What has to wait for a proxy runs aside, and to its end even if the connection does not last.
fn handle(server: &Rc<Server>, request: Request, reading: &mut Channel, caller: Caller) {
    let server = server.clone();
    match request {
        Request::Attach {} => caller.refuse("already attached".to_owned()),
        Request::Start(spawn) => caller.answer(server.workloads.start(&spawn)),
        Request::Stop { instance, signal, grace } => {
            caller.answer(server.workloads.stop(&instance, signal, grace))
        }
        Request::Find { instance } => caller.answer(Ok(server.workloads.find(&instance))),
        Request::Forget { instance } => caller.answer(server.workloads.forget(&instance)),
        Request::Listen { stack, listens } => {
            spawn_local(
                async move { caller.answer(server.traffic.lock().await.listen(&stack, &listens).await) },
            );
        }
        Request::Hand { stack, listen, inode } => {
            let mut received = std::iter::from_fn(|| reading.take_descriptor());
            let Some(socket) = received.find(|socket| wire::inode(socket) == Some(inode)) else {
                let why = format!("the supervisor did not get the socket for {listen}");
                return caller.answer(Err::<(), _>(Error::Unavailable(why)));
            };
            spawn_local(async move {
                caller.answer(server.traffic.lock().await.hand(&stack, listen, socket).await);
            });
        }
        Request::RetainHanded { stack, listens } => {
            spawn_local(async move {
                server.traffic.lock().await.retain_handed(&stack, &listens).await;
                caller.answer(Ok(()));
            });
        }
        Request::HelperPids {} => {
            spawn_local(async move { caller.answer(server.traffic.helper_pids().await) });
        }
        Request::Upgrade { binary, ticket } => {
            spawn_local(async move { caller.answer(upgrade::upgrade(&server, &binary, ticket).await) });
        }
        Request::Detach {} => {
            server.daemon.detach();
            spawn_local(async move {
                let exits = server.traffic.lock().await.is_idle() && server.workloads.is_idle();
                caller.answer(Ok(exits));
            });
        }
    }
}

impl Caller {
    fn answer(self, result: Result<impl Serialize, Error>) {
        let id = self.id;
        let message = match result {
            Ok(value) => serde_json::to_value(value).map(|value| Message::Answer { id, value }),
            Err(error) => serde_json::to_value(error).map(|error| Message::Failure { id, error }),
        };
        // An answer that finds no room times out, and the call is made again.
        if let (Ok(message), Some(outbox)) = (message, self.outbox.upgrade()) {
            let _ = outbox.try_send(message);
        }
    }

    fn refuse(self, why: String) {
        self.answer(Err::<(), _>(Error::Refused(why)));
    }
}
