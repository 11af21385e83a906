//! One HTTP request on a new connection, as the kubelet makes them.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::Access;

#[derive(Clone, Debug)]
pub struct Request {
    method: &'static str,
    address: String,
    path: String,
    headers: String,
    body: String,
    access: Access,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Request {
    /// In plaintext, to `host:port`.
    pub fn new(method: &'static str, address: &str, path: &str) -> Self {
        Self {
            method,
            address: address.into(),
            path: path.into(),
            headers: String::new(),
            body: String::new(),
            access: Access::default(),
        }
    }

    /// Takes TLS, trust and the timeout from `access`.
    pub fn over(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("Authorization", &format!("Bearer {token}"))
    }

    pub fn json(self, body: impl ToString) -> Self {
        Self { body: body.to_string(), ..self.header("Content-Type", "application/json") }
    }

    pub fn send(&self) -> Result<Response> {
        let Self { method, address, path, headers, body, access } = self;
        let text = format!(
            "{method} {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{headers}\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let exchange = || {
            let mut stream = access.open(address)?;
            stream.write_all(text.as_bytes())?;
            Response::read(BufReader::new(stream))
        };
        exchange().with_context(|| format!("{method} {address}{path}"))
    }
}

impl Response {
    /// For polling: an error that shows the body, unless the status is `wanted`.
    pub fn expect(self, wanted: u16) -> Result<Self> {
        ensure!(self.status == wanted, "expected {wanted}, got {self}");
        Ok(self)
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| self.to_string())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The value of one series of `/metrics`, written as there: `redis_db_keys{db="db0"}`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.body
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    fn read(mut input: impl BufRead) -> Result<Self> {
        let first = line(&mut input)?;
        let status = first.split(' ').nth(1).context("no status line")?.parse()?;
        let mut response = Self { status, headers: Vec::new(), body: String::new() };
        while let Some((name, value)) = line(&mut input)?.split_once(':') {
            response.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        let mut body = Vec::new();
        if response.header("transfer-encoding") == Some("chunked") {
            while let size @ 1.. = u64::from_str_radix(&line(&mut input)?, 16)? {
                input.by_ref().take(size).read_to_end(&mut body)?;
                line(&mut input)?;
            }
        } else {
            let length = response.header("content-length").map_or(Ok(u64::MAX), str::parse)?;
            input.take(length).read_to_end(&mut body)?;
            ensure!([body.len() as u64, u64::MAX].contains(&length), "the body ends early");
        }
        Ok(Self { body: String::from_utf8(body)?, ..response })
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.status, self.body.trim_end())
    }
}

fn line(input: &mut impl BufRead) -> Result<String> {
    let mut text = String::new();
    ensure!(input.read_line(&mut text)? > 0, "the reply ends early");
    Ok(text.trim_end().to_owned())
}
