//! Rewrites advice for a pod of the Helm chart, whose user has chart values and `kubectl`.

use super::words::{COMMANDS, PASSED_THROUGH, PHRASES, VALUES};

/// Stands for a pod that the reader has to name.
const SOME_POD: &str = "POD";
/// After these words a command is an instruction. Elsewhere it is only mentioned.
const INSTRUCTIONS: [&str; 6] = ["run ", "see ", "with ", "watch ", "watch it in ", "look at "];
/// What follows these words was said by another pod, so its "here" is not this pod.
const QUOTES: [&str; 2] = ["for that pod: ", "on that member, "];
const CONFIG_FILE: &str = "/etc/redis-agent/redis.conf";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chart {
    pub namespace: String,
    pub release: String,
    /// The pod that the messages are about, if that is known.
    pub pod: Option<String>,
}

impl Chart {
    /// `release` is `namespace/name`.
    pub fn new(release: &str, pod: Option<&str>) -> Option<Self> {
        let (namespace, release) = release.split_once('/')?;
        let pod = pod.filter(|pod| is_pod_name(pod)).map(str::to_owned);
        Some(Self { namespace: namespace.into(), release: release.into(), pod })
    }

    pub fn adapt(&self, text: &str) -> String {
        let quote = QUOTES.iter().filter_map(|words| text.find(words)).min();
        let (own, quoted) = text.split_at(quote.unwrap_or(text.len()));
        self.adapt_for(self.pod.as_deref(), own) + &self.adapt_for(None, quoted)
    }

    fn adapt_for(&self, pod: Option<&str>, text: &str) -> String {
        let (config, resources) = match pod.is_some_and(is_sentinel) {
            true => ("replication.sentinelConfig", "replication.sentinelResources"),
            false => ("redis.config", "redis.resources"),
        };
        let fill = |phrase: &str| {
            let phrase = phrase.replace("{kubectl}", &self.kubectl());
            phrase.replace("{pod}", pod.unwrap_or(SOME_POD)).replace("{resources}", resources)
        };
        let mut text = text.replace(&format!("{CONFIG_FILE}:"), &format!("`{config}`, line "));
        // One pass, so that no replacement is replaced again.
        let mut adapted = String::new();
        while let Some((at, (phrase, new))) =
            PHRASES.iter().filter_map(|it| Some((text.find(it.0)?, it))).min_by_key(|it| it.0)
        {
            adapted += &(text[..at].to_owned() + &fill(new));
            text.drain(..at + phrase.len());
        }
        self.adapt_spans(pod, config, &(adapted + &text))
    }

    /// Replaces the settings and the commands, which messages put in backticks.
    fn adapt_spans<'a>(&self, pod: Option<&'a str>, config: &str, mut rest: &'a str) -> String {
        let mut adapted = String::new();
        while let Some((before, tail)) = rest.split_once('`')
            && let Some((span, after)) = tail.split_once('`')
        {
            adapted += before;
            rest = after;
            let command = span.strip_prefix("redis-agent ").unwrap_or(span);
            let is_command = command.split(' ').next().is_some_and(|it| COMMANDS.contains(&it));
            if is_command && INSTRUCTIONS.iter().any(|words| adapted.ends_with(words)) {
                let target;
                (target, rest) = target_of(pod, after);
                adapted += &self.exec(target, pod, command);
            } else if let Some(value) = value_for(span, config) {
                if adapted.ends_with("the ") {
                    adapted.truncate(adapted.len() - "the ".len());
                    rest = after.strip_prefix(" setting").unwrap_or(after);
                }
                adapted += &format!("the chart value `{value}`");
            } else {
                adapted += &format!("`{span}`");
            }
        }
        adapted + rest
    }

    fn exec(&self, target: Option<&str>, own: Option<&str>, command: &str) -> String {
        // The sidecar's container is up even while the server's crashes. A Sentinel has only one.
        let program = match target.or(own.filter(|_| !command.starts_with("promote"))) {
            Some(pod) if is_sentinel(pod) => "-- /agent/redis-agent",
            _ => "-c agent -- redis-agent",
        };
        let argument = match command.rsplit(' ').next() {
            Some("--member" | "--to") => " MEMBER",
            Some("--shard") => " SHARD",
            _ => "",
        };
        let (kubectl, pod) = (self.kubectl(), target.unwrap_or(SOME_POD));
        format!("`{kubectl} exec {pod} {program} {command}{argument}`")
    }

    fn kubectl(&self) -> String {
        format!("kubectl -n {}", self.namespace)
    }
}

/// The pod in which to run a command, by the words after it, and the words that are left.
/// `promote` in the wrong pod loses data, so a pod is named only where the words leave no doubt.
fn target_of<'a>(own: Option<&'a str>, after: &'a str) -> (Option<&'a str>, &'a str) {
    if after.is_empty() || after.starts_with([';', ',', '.', '\n']) {
        return (own, after);
    }
    if let Some(rest) = after.strip_prefix(" here").filter(|_| own.is_some()) {
        return (own, rest);
    }
    let named = [" in the pod of ", " on "].iter().find_map(|words| after.strip_prefix(words));
    let named = named.and_then(|text| {
        let (host, rest) = text.split_at(text.find([' ', ';', ',', '\n']).unwrap_or(text.len()));
        let pod = host.split(['.', ':']).next().filter(|pod| is_pod_name(pod))?;
        // A comma may start the rest of a list of members.
        (!rest.starts_with(',')).then_some((Some(pod), rest))
    });
    named.unwrap_or((None, after))
}

fn value_for(setting: &str, config: &str) -> Option<String> {
    match VALUES.iter().find(|(key, _)| *key == setting) {
        Some(("redis_config", _)) => Some(config.into()),
        Some((_, value)) => Some((*value).into()),
        None => PASSED_THROUGH.contains(&setting).then(|| format!("agent.settings.{setting}")),
    }
}

fn is_pod_name(text: &str) -> bool {
    text.rsplit_once('-').is_some_and(|(_, ordinal)| ordinal.parse::<u32>().is_ok())
}

fn is_sentinel(pod: &str) -> bool {
    pod.rsplit_once('-').is_some_and(|(set, _)| set.ends_with("-sentinel"))
}
