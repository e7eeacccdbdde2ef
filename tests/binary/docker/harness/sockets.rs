//! Servers on Unix sockets: the app's recorder, and a relay to the engine.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use super::SOCKET;

/// Accepts until it is dropped.
pub struct Server(UnixListener);

impl Server {
    fn start(path: &Path, serve: impl Fn(UnixStream) + Send + 'static) -> Self {
        let listener = UnixListener::bind(path).unwrap();
        let accepting = listener.try_clone().unwrap();
        thread::spawn(move || accepting.incoming().map_while(Result::ok).for_each(serve));
        Self(listener)
    }

    /// Writes the record for apps in containers. A folder that they could write would make them stateful.
    pub fn recorder(control: &Path) -> Self {
        let record = File::options().append(true).create(true).open(control.join("record")).unwrap();
        let socket = control.join("record.sock");
        let server = Self::start(&socket, move |mut app| {
            let mut line = String::new();
            if BufReader::new(&app).read_line(&mut line).is_ok() && line.ends_with('\n') {
                (&record).write_all(line.as_bytes()).unwrap();
                let _ = app.write_all(b"\n");
            }
        });
        // An app may run as any user.
        fs::set_permissions(socket, Permissions::from_mode(0o666)).unwrap();
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

/// Stands between the binary and the engine, so that a test can take the engine away from it alone.
pub struct Relay {
    path: PathBuf,
    state: Arc<Mutex<State>>,
    _server: Server,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    turned_away: u32,
    clients: Vec<Arc<UnixStream>>,
}

impl Relay {
    pub fn start(path: PathBuf) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let server = Server::start(&path, move |client| {
            let mut state = shared.lock().unwrap();
            if state.is_cut {
                state.turned_away += 1;
                return;
            }
            let (client, engine) = (Arc::new(client), Arc::new(UnixStream::connect(SOCKET).unwrap()));
            state.clients.retain(|client| Arc::strong_count(client) > 1);
            state.clients.push(client.clone());
            for (from, to) in [(client.clone(), engine.clone()), (engine, client)] {
                thread::spawn(move || {
                    let _ = io::copy(&mut &*from, &mut &*to);
                    let _ = to.shutdown(Shutdown::Write);
                });
            }
        });
        Self { path, state, _server: server }
    }

    /// For `DOCKER_HOST`.
    pub fn address(&self) -> String {
        format!("unix://{}", self.path.display())
    }

    /// Breaks every connection, and each new one.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = true;
        state.clients.drain(..).for_each(|client| _ = client.shutdown(Shutdown::Both));
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().is_cut = false;
    }

    pub fn turned_away(&self) -> u32 {
        self.state.lock().unwrap().turned_away
    }
}
