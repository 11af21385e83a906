//! A client that finds the primary for a key, as applications do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use redis::{Cmd, ConnectionLike, Value};

use crate::lab::Site;
use crate::{Access, Connection, Lab, Pod, locked, wait_for};

const SLOTS: usize = 16384;
const MAX_REDIRECTS: usize = 5;
const BATCH: usize = 1000;
/// After this a client gives up on a frozen server and looks for the primary again.
const PATIENCE: Duration = Duration::from_secs(3);

/// Each keeps its connection until that fails or answers with an error.
#[derive(Clone, Debug)]
pub enum Route {
    /// Asks these pods for the slot map, and follows MOVED and ASK.
    Cluster(Vec<Pod>),
    /// Takes the first of these pods whose server says that it is a primary.
    Writable(Vec<Pod>),
    /// Asks these Sentinels for the primary of the group with this name.
    Sentinel(Vec<Pod>, String),
    /// Takes the first of these pods whose agent says `GET /primary` 200, like a Service.
    Service(Vec<Pod>),
}

pub struct Router {
    route: Route,
    site: Arc<Site>,
    /// By slot; a single entry without a cluster. Empty when it has to be looked up.
    owners: Vec<Arc<str>>,
    connections: BTreeMap<Arc<str>, Connection>,
    /// Turns the list of pods, so that a dead one is not always asked first.
    lookups: usize,
}

impl Lab {
    pub fn router(&self, route: Route) -> Router {
        Router::new(route, self.site.clone())
    }
}

impl Router {
    fn new(route: Route, site: Arc<Site>) -> Self {
        Self { route, site, owners: Vec::new(), connections: BTreeMap::new(), lookups: 0 }
    }

    /// The same route, with nothing remembered.
    pub fn fresh(&self) -> Self {
        Self::new(self.route.clone(), self.site.clone())
    }

    /// Sends one command whose second word is its key. Returns the reply and who gave it.
    pub fn send(&mut self, words: &[&str]) -> Result<(Value, Arc<str>)> {
        let outcome = self.follow(words);
        if outcome.is_err() {
            self.owners.clear();
        }
        outcome
    }

    /// Sends repeatable commands in pipelines, and retries each until it succeeds.
    #[track_caller]
    pub fn send_all(&mut self, commands: &[Vec<String>]) -> Vec<Value> {
        let mut replies = Vec::with_capacity(commands.len());
        for batch in commands.chunks(BATCH) {
            let mut known = vec![None; batch.len()];
            wait_for("a batch of commands to succeed", || self.complete(batch, &mut known));
            replies.extend(known.into_iter().flatten());
        }
        replies
    }

    /// Sends the commands once, in one pipeline, to the owner of the first one's key. Returns who that
    /// was, and for each command whether it succeeded.
    pub fn send_once(&mut self, commands: &[[&str; 3]]) -> Result<(Vec<bool>, Arc<str>)> {
        let owner = self.owner(commands[0][1])?;
        let packed: Vec<_> =
            commands.iter().flat_map(|it| Cmd::new().arg(it).get_packed_command()).collect();
        let replies = self
            .connection(&owner)
            .and_then(|it| Ok(it.req_packed_commands(&packed, 0, commands.len())?));
        if !replies.as_ref().is_ok_and(|all| all.iter().all(|it| *it == Value::Okay)) {
            self.owners.clear();
        }
        Ok((replies?.iter().map(|it| *it == Value::Okay).collect(), owner))
    }

    /// Writes `count` keys, `{prefix}:0` and so on, each holding its own name.
    #[track_caller]
    pub fn fill(&mut self, prefix: &str, count: usize) {
        let set = |key: String| vec!["SET".into(), key.clone(), key];
        self.send_all(&keys(prefix, count).map(set).collect::<Vec<_>>());
    }

    #[track_caller]
    pub fn assert_filled(&mut self, prefix: &str, count: usize) {
        let missing = self.missing(keys(prefix, count));
        assert!(
            missing.is_empty(),
            "{} of {count} keys are lost, first {}",
            missing.len(),
            missing[0]
        );
    }

    /// Those of `keys` that do not hold their own name.
    #[track_caller]
    pub fn missing(&mut self, keys: impl Iterator<Item = String>) -> Vec<String> {
        let gets: Vec<_> = keys.map(|key| vec!["GET".to_owned(), key]).collect();
        let replies = self.send_all(&gets);
        let lost = |(mut get, reply): (Vec<String>, Value)| {
            get.pop().filter(|key| reply != Value::BulkString(key.clone().into()))
        };
        gets.into_iter().zip(replies).filter_map(lost).collect()
    }

    /// The open connection to `address`, else a new one.
    pub fn connection(&mut self, address: &Arc<str>) -> Result<&mut Connection> {
        if !self.connections.get(address).is_some_and(Connection::is_open) {
            let connection = self.access().connect(address)?;
            self.connections.insert(address.clone(), connection);
        }
        Ok(self.connections.get_mut(address).unwrap())
    }

    fn follow(&mut self, words: &[&str]) -> Result<(Value, Arc<str>)> {
        let (mut address, mut is_asking) = (self.owner(words[1])?, false);
        for _ in 0..MAX_REDIRECTS {
            let connection = self.connection(&address)?;
            if is_asking {
                connection.query::<()>(&["ASKING"])?;
            }
            let reply = connection.req_command(Cmd::new().arg(words));
            let error = match reply.with_context(|| address.to_string())? {
                Value::ServerError(error) => error,
                reply => return Ok((reply, address)),
            };
            let details = error.details().unwrap_or_default();
            ensure!(
                matches!(error.code(), "MOVED" | "ASK"),
                "{address}: {} {details}",
                error.code()
            );
            is_asking = error.code() == "ASK";
            address = details.rsplit(' ').next().unwrap_or_default().into();
            if !is_asking {
                self.owners = self.slot_map(&address)?;
            }
        }
        bail!("more than {MAX_REDIRECTS} redirects")
    }

    /// Fills in the replies that are still unknown.
    fn complete(&mut self, batch: &[Vec<String>], known: &mut [Option<Value>]) -> Result<()> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for index in (0..batch.len()).filter(|index| known[*index].is_none()) {
            by_owner.entry(self.owner(&batch[index][1])?).or_default().push(index);
        }
        for (owner, indexes) in by_owner {
            let pack = |index: &usize| Cmd::new().arg(&batch[*index]).get_packed_command();
            let packed: Vec<_> = indexes.iter().flat_map(pack).collect();
            let connection = self.connection(&owner).ok();
            let replies =
                connection.and_then(|c| c.req_packed_commands(&packed, 0, indexes.len()).ok());
            for (index, reply) in indexes.into_iter().zip(replies.unwrap_or_default()) {
                known[index] = Some(reply).filter(|reply| !matches!(reply, Value::ServerError(_)));
            }
        }
        for (command, reply) in batch.iter().zip(known).filter(|(_, reply)| reply.is_none()) {
            *reply = Some(self.send(&command.iter().map(String::as_str).collect::<Vec<_>>())?.0);
        }
        Ok(())
    }

    fn owner(&mut self, key: &str) -> Result<Arc<str>> {
        if self.owners.is_empty() {
            self.owners = self.look_up()?;
        }
        Ok(self.owners[usize::from(slot_of(key)) % self.owners.len()].clone())
    }

    fn look_up(&mut self) -> Result<Vec<Arc<str>>> {
        let mut pods = self.pods().to_vec();
        self.lookups += 1;
        let turn = self.lookups % pods.len();
        pods.rotate_left(turn);
        let mut errors = Vec::new();
        for pod in &pods {
            match self.ask(pod) {
                Ok(owners) => return Ok(owners),
                Err(error) => errors.push(format!("{pod:?}: {error:#}")),
            }
        }
        bail!("no primary found: {}", errors.join("; "))
    }

    fn ask(&mut self, pod: &Pod) -> Result<Vec<Arc<str>>> {
        let address = match &self.route {
            Route::Cluster(_) => return self.slot_map(&pod.address().into()),
            Route::Writable(_) => pod.address(),
            Route::Service(_) => {
                let access = Access::default().with_timeout(PATIENCE);
                pod.request("GET", "/primary").over(access).send()?.expect(200)?;
                return Ok(vec![pod.address().into()]);
            }
            Route::Sentinel(_, name) => {
                let mut sentinel = pod.access().with_timeout(PATIENCE).connect(&pod.address())?;
                let (host, port): (String, u16) =
                    sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", name])?;
                format!("{host}:{port}")
            }
        };
        let address = address.into();
        self.connection(&address)?.fields(&["INFO", "replication"])?.expect("role", "master")?;
        Ok(vec![address])
    }

    /// Slots that `address` knows no owner of are sent to it, for its error or redirect.
    fn slot_map(&mut self, address: &Arc<str>) -> Result<Vec<Arc<str>>> {
        let ranges: Vec<Vec<Value>> = self.connection(address)?.query(&["CLUSTER", "SLOTS"])?;
        let mut owners = vec![address.clone(); SLOTS];
        for range in ranges {
            let [Value::Int(first), Value::Int(last), Value::Array(node), ..] = &range[..] else {
                bail!("CLUSTER SLOTS gave {range:?}");
            };
            if let [Value::BulkString(host), Value::Int(port), ..] = &node[..]
                && !host.is_empty()
            {
                let owner = format!("{}:{port}", String::from_utf8_lossy(host));
                owners[usize::try_from(*first)?..=usize::try_from(*last)?].fill(owner.into());
            }
        }
        Ok(owners)
    }

    fn pods(&self) -> &[Pod] {
        let (Route::Cluster(pods)
        | Route::Writable(pods)
        | Route::Sentinel(pods, _)
        | Route::Service(pods)) = &self.route;
        pods
    }

    fn access(&self) -> Access {
        let mut access = self.pods()[0].access().with_timeout(PATIENCE);
        if matches!(self.route, Route::Sentinel(..)) {
            let Access { user, password, .. } = locked(&self.site.access).clone();
            (access.user, access.password) = (user, password);
        }
        access
    }
}

/// The cluster slot of a key: CRC-16/XMODEM of its hash tag, or of all of it.
pub fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    let step = |crc: u16, _| if crc & 0x8000 == 0 { crc << 1 } else { (crc << 1) ^ 0x1021 };
    hashed.bytes().fold(0, |crc, byte| (0..8).fold(crc ^ (u16::from(byte) << 8), step)) % 16384
}

fn keys(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |number| format!("{prefix}:{number}"))
}
