//! The Chrome trace events that each record of a trace becomes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// The counters that are drawn, and their tracks.
const POOL_TRACKS: [(&str, &str); 4] = [
    ("pool.in_use_bytes", "pool in use"),
    ("pool.pooled_bytes", "pool waiting"),
    ("pool.hits", "pool hits"),
    ("pool.misses", "pool misses"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TraceHeader {
    #[serde(rename = "type")]
    pub kind: String,
    pub format: u64,
    pub ending: Option<TraceEnding>,
    pid: u32,
    command: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TraceEnding {
    pub how: String,
    pub cause: String,
    pub bytes: u64,
}

#[derive(Deserialize)]
struct HasName<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
}

/// The members of any record that decide how it is drawn.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TraceLine<'a> {
    call: Option<&'a str>,
    #[serde(rename = "type")]
    kind: &'a str,
    thread: u32,
    #[serde(alias = "time")]
    start: u64,
    duration: Option<u64>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    category: &'a str,
    #[serde(borrow)]
    launch: Option<HasName<'a>>,
    transfer: Option<IgnoredAny>,
    live_bytes: Option<u64>,
    bytes: u64,
    change: i64,
}

/// Nanoseconds, shown as the microseconds that the format counts in.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

pub struct Events<W> {
    out: W,
    pid: u32,
    latest: u64,
    pool: BTreeMap<&'static str, i64>,
}

impl<W: Write> Events<W> {
    pub fn start(mut out: W, header: &TraceHeader) -> io::Result<Self> {
        let process = json!({"ph": "M", "name": "process_name", "pid": header.pid, "args": {"name": header.command}});
        write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}")?;
        Ok(Events { out, pid: header.pid, latest: 0, pool: BTreeMap::new() })
    }

    /// False if the line is not a record.
    pub fn add(&mut self, line: &[u8]) -> io::Result<bool> {
        let text = std::str::from_utf8(line).map(str::trim).ok().filter(|text| text.starts_with('{'));
        let Some((text, record)) = text.and_then(|text| Some((text, serde_json::from_str::<TraceLine>(text).ok()?)))
        else {
            return Ok(false);
        };
        self.latest = self.latest.max(record.start);
        let (thread, start) = (u64::from(record.thread), record.start);
        match (record.call, record.kind) {
            (Some(call), _) => self.call(call, thread, &record, text)?,
            (_, "thread") => {
                let name = record.name.as_ref();
                self.event("M", "thread_name", thread, 0, format_args!("\"args\":{}", json!({"name": name})))?;
            }
            (_, "begin") => {
                let rest =
                    format_args!("\"cat\":{},\"args\":{{\"bytes\":{}}}", Value::from(record.category), record.bytes);
                self.event("B", &record.name, thread, start, rest)?;
            }
            (_, "end") => self.event("E", "", thread, start, format_args!("\"args\":{{}}"))?,
            (_, "counter") => {
                if let Some((_, track)) = POOL_TRACKS.iter().find(|(counter, _)| *counter == record.name) {
                    let total = self.pool.entry(track).or_default();
                    *total = total.saturating_add(record.change);
                    let total = *total;
                    self.counter(track, if record.name.ends_with("bytes") { "bytes" } else { "count" }, start, total)?;
                }
            }
            (_, "lost") => {
                self.event("i", "lost", self.pid.into(), self.latest, format_args!("\"s\":\"p\",\"args\":{text}"))?
            }
            _ => {}
        }
        Ok(true)
    }

    fn call(&mut self, call: &str, thread: u64, record: &TraceLine, text: &str) -> io::Result<()> {
        let (category, name) = match (call, &record.launch) {
            (_, Some(launch)) => ("launch", Cow::from(format!("launch {}", launch.name))),
            ("clBuildProgram" | "clCompileProgram" | "clLinkProgram", _) => ("build", call.into()),
            _ if record.transfer.is_some() => ("transfer", call.into()),
            _ if record.live_bytes.is_some() => ("memory", call.into()),
            _ => ("call", call.into()),
        };
        let Some(duration) = record.duration else {
            let rest = format_args!("\"cat\":\"{category}\",\"args\":{text}");
            return self.event("B", &name, thread, record.start, rest);
        };
        let rest = format_args!("\"dur\":{},\"cat\":\"{category}\",\"args\":{text}", Micros(duration));
        self.event("X", &name, thread, record.start, rest)?;
        let end = record.start.saturating_add(duration);
        record.live_bytes.map_or(Ok(()), |bytes| self.counter("live", "bytes", end, bytes))
    }

    /// Perfetto shows the unit after the name of the track.
    fn counter(&mut self, track: &str, unit: &str, time: u64, value: impl fmt::Display) -> io::Result<()> {
        self.event("C", track, self.pid.into(), time, format_args!("\"args\":{{\"{unit}\":{value}}}"))
    }

    fn event(&mut self, phase: &str, name: &str, thread: u64, time: u64, rest: fmt::Arguments) -> io::Result<()> {
        write!(self.out, ",\n{{\"ph\":\"{phase}\",\"pid\":{},\"tid\":{thread},\"ts\":{},", self.pid, Micros(time))?;
        if !name.is_empty() {
            self.out.write_all(b"\"name\":")?;
            serde_json::to_writer(&mut self.out, name)?;
            self.out.write_all(b",")?;
        }
        write!(self.out, "{rest}}}")
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(b"\n]}\n")?;
        self.out.flush()
    }
}
