//! nginx and HAProxy at their fastest: no log, instance connections kept, and splice where they have it.
//! Both add the headers that Rollwright adds.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;

use super::wrk::Target;
use crate::children::{Server, free_port};
use crate::common::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Http,
    Tcp,
}

pub struct Setup<'a> {
    pub folder: &'a Path,
    pub mode: Mode,
    pub instances: &'a [u16],
    /// Each is tuned for the load at hand.
    pub is_bulk: bool,
}

impl Setup<'_> {
    pub fn nginx(&self) -> Result<(Server, Target)> {
        let &Self { folder, mode, instances, is_bulk } = self;
        let (port, file) = (free_port()?, folder.join("nginx.conf"));
        let servers = String::from_iter(instances.iter().map(|port| format!("server 127.0.0.1:{port}; ")));
        let common = format!(
            "daemon off; master_process off; pid {}/nginx.pid; error_log stderr;
            events {{ worker_connections 4096; }}",
            folder.display()
        );
        let size = if is_bulk { "proxy_buffer_size 256k;" } else { "" };
        let buffers =
            if is_bulk { format!("{size} proxy_buffers 4 256k; proxy_buffering off;") } else { "".into() };
        let config = match mode {
            Mode::Http => format!(
                "{common}
                http {{
                    access_log off; keepalive_requests 1000000000;
                    upstream app {{ {servers} keepalive 256; keepalive_requests 1000000000; }}
                    proxy_http_version 1.1;
                    proxy_max_temp_file_size 0;
                    proxy_set_header Connection '';
                    proxy_set_header Host $http_host;
                    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                    proxy_set_header X-Forwarded-Proto http;
                    proxy_set_header X-Forwarded-Host $http_host;
                    proxy_set_header X-Forwarded-Port {port};
                    server {{
                        listen 127.0.0.1:{port} backlog=4096;
                        location / {{ proxy_pass http://app; {buffers} }}
                    }}
                }}"
            ),
            Mode::Tcp => format!(
                "load_module /usr/lib/nginx/modules/ngx_stream_module.so;
                {common}
                stream {{
                    upstream app {{ {servers} }}
                    server {{ listen 127.0.0.1:{port} backlog=4096; proxy_pass app; {size} }}
                }}"
            ),
        };
        fs::write(&file, config)?;
        start(Command::new("nginx").args(["-e", "stderr", "-c"]).arg(&file), &file, port)
    }

    pub fn haproxy(&self) -> Result<(Server, Target)> {
        let &Self { folder, mode, instances, is_bulk } = self;
        let (port, file) = (free_port()?, folder.join("haproxy.conf"));
        let servers =
            String::from_iter(instances.iter().map(|port| format!("server {port} 127.0.0.1:{port}\n")));
        let protocol = match mode {
            Mode::Http => format!(
                "mode http
                http-reuse always
                option tcp-smart-accept
                option forwardfor
                http-request set-header X-Forwarded-Proto http
                http-request set-header X-Forwarded-Host %[req.hdr(host)]
                http-request set-header X-Forwarded-Port {port}"
            ),
            Mode::Tcp => "mode tcp".into(),
        };
        let splice = if is_bulk { "option splice-response" } else { "" };
        let config = format!(
            "global
                nbthread 1
                maxconn 2000
                tune.pipesize 1048576
            listen app
                bind 127.0.0.1:{port}
                {protocol}
                {splice}
                timeout connect 5s
                timeout client 2m
                timeout server 5m
                balance roundrobin
                {servers}"
        );
        fs::write(&file, config)?;
        start(Command::new("haproxy").args(["-db", "-f"]).arg(&file), &file, port)
    }
}

fn start(command: &mut Command, config: &Path, port: u16) -> Result<(Server, Target)> {
    let mut server = Server::start(command, &config.with_extension("log"))?;
    server.wait_until("it listens", || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()))?;
    let pid = server.pid();
    Ok((server, Target { port, pid }))
}
