//! Calls lifecycle actions as the controller and kbagent do.

use redis_agent_tests::*;
use serde_json::Value;

use super::{KubeBlocks, vars};
use crate::config::operators::container::{self, Variables, variables};
use crate::config::operators::{wait_for_app_user, words};

impl<'lab> KubeBlocks<'lab> {
    /// One more pod in its component.
    pub(super) fn scale_out(&mut self, new: impl FnOnce(&mut Group<'lab>) -> Pod) -> Pod {
        let pod = self.add(new);
        self.start(&pod);
        self.wait_ready(&pod);
        let parameters =
            [("KB_JOIN_MEMBER_POD_NAME", pod.name()), ("KB_JOIN_MEMBER_POD_FQDN", &pod.host())];
        self.act(&pod, "memberJoin", &parameters);
        pod
    }

    /// The leavers are gone from the lists at once, and take actions until all of them have left.
    pub(super) fn scale_in(&mut self, leavers: &[Pod]) {
        let action = &self.definition(&leavers[0])["lifecycleActions"]["memberLeave"];
        assert_eq!(action["exec"]["targetPodSelector"], "Any", "a dead pod would fail `All`");
        let mut pods = self.component_of(&leavers[0]);
        pods.retain(|pod| pod.is_running(Part::Run));
        // Any pod may be picked, so this takes one that leaves, if one runs, and one that stays.
        let targets = [pods.last().unwrap(), &pods[0]];
        self.group.pods.retain(|pod| !leavers.contains(pod));
        self.group.sentinels.retain(|pod| !leavers.contains(pod));
        for pod in leavers {
            if !pod.is_sentinel() && pods.contains(pod) {
                self.switchover(pod, None);
            }
            let parameters = [
                ("KB_LEAVE_MEMBER_POD_NAME", pod.name()),
                ("KB_LEAVE_MEMBER_POD_FQDN", &pod.host()),
            ];
            for target in targets {
                self.call(target, action, &parameters, &[]).assert_ok();
            }
        }
        leavers.iter().filter(|pod| pods.contains(pod)).for_each(|pod| self.stop(pod));
    }

    pub(super) fn provision_app_user(&self, pod: &Pod) {
        let statement = "ACL SETUSER ${KB_ACCOUNT_NAME} reset on >${KB_ACCOUNT_PASSWORD} ~* +@read";
        let parameters = [
            ("KB_ACCOUNT_NAME", "app"),
            ("KB_ACCOUNT_PASSWORD", "app pass"),
            ("KB_ACCOUNT_STATEMENT", statement),
        ];
        self.act(pod, "accountProvision", &parameters);
        wait_for_app_user(pod);
    }

    pub(super) fn switchover(&self, pod: &Pod, candidate: Option<&Pod>) {
        let (role, own, other) = (self.role(pod), pod.host(), candidate.map(Pod::host));
        let mut parameters = vec![
            ("KB_SWITCHOVER_ROLE", role.as_str()),
            ("KB_SWITCHOVER_CURRENT_NAME", pod.name()),
            ("KB_SWITCHOVER_CURRENT_FQDN", &own),
        ];
        parameters
            .extend(candidate.map(|candidate| ("KB_SWITCHOVER_CANDIDATE_NAME", candidate.name())));
        parameters.extend(other.as_deref().map(|fqdn| ("KB_SWITCHOVER_CANDIDATE_FQDN", fqdn)));
        self.act(pod, "switchover", &parameters);
    }

    /// The first answer of the role probe. It gets no parameters, so its lists may be stale.
    pub(super) fn role(&self, pod: &Pod) -> String {
        let probe = &self.definition(pod)["lifecycleActions"]["roleProbe"];
        let answer = || self.attempt(pod, probe, Variables::new(), &[]).ok();
        wait_for(&format!("the role of {pod:?}"), answer)
            .stdout
            .split_whitespace()
            .next()
            .unwrap()
            .to_owned()
    }

    /// Runs a component's action on `pod`, or on all its component's pods if it asks for that.
    /// The controller may repeat an action that succeeded, so this does.
    pub(super) fn act(&self, pod: &Pod, name: &str, parameters: &[(&str, &str)]) {
        let action = &self.definition(pod)["lifecycleActions"][name];
        for _ in 0..2 {
            for target in self.targets(pod, action) {
                self.call(&target, action, parameters, &[]).assert_ok();
            }
        }
    }

    pub(super) fn targets(&self, pod: &Pod, action: &Value) -> Vec<Pod> {
        match action["exec"]["targetPodSelector"].as_str() {
            Some("All") => self.component_of(pod),
            _ => vec![pod.clone()],
        }
    }

    fn component_of(&self, pod: &Pod) -> Vec<Pod> {
        let is_sibling = |other: &&Pod| vars::component(other) == vars::component(pod);
        self.group.all().filter(is_sibling).cloned().collect()
    }

    /// With the current variables, but for credentials, and the action's retries.
    pub(super) fn call(
        &self,
        pod: &Pod,
        action: &Value,
        parameters: &[(&str, &str)],
        args: &[&str],
    ) -> Output {
        let mut parameters = variables(parameters.iter().copied());
        parameters.extend(self.vars(pod, false));
        let mut retries = action["retryPolicy"]["maxRetries"].as_u64().unwrap_or(0);
        loop {
            let output = self.attempt(pod, action, parameters.clone(), args);
            if output.code == 0 || retries == 0 {
                return output;
            }
            retries -= 1;
        }
    }

    /// As a child of kbagent: no shell, the `env` of all actions, and SIGKILL at the time limit.
    pub(super) fn attempt(
        &self,
        pod: &Pod,
        action: &Value,
        parameters: Variables,
        args: &[&str],
    ) -> Output {
        assert_eq!(action["exec"]["container"], self.container(pod)["name"]);
        let mut variables = self.started_with.lock().unwrap()[pod.name()].clone();
        for other in self.definition(pod)["lifecycleActions"].as_object().unwrap().values() {
            variables.extend(self.fields(pod, &other["exec"]["env"]));
        }
        variables.insert("KB_AGENT_ACTION".into(), "[]".into());
        variables.extend(parameters);
        let limit = action["timeoutSeconds"].as_u64().unwrap_or(30).min(60).to_string();
        let mut argv = vec!["timeout".to_owned(), "--signal=KILL".into(), limit];
        argv.extend(
            words(&action["exec"]["command"])
                .into_iter()
                .chain(args.iter().map(|arg| (*arg).into())),
        );
        let limit = self.cpu_limit(pod, "kbagent");
        self.lab.spawn(&container::limited_command(pod, limit, &variables, &argv)).finish()
    }
}
