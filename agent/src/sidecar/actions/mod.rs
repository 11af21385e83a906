//! Admits actions and runs them in the sidecar, where they outlive their callers.

mod ledger;
mod perform;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, mpsc, watch};

use self::ledger::{Admission, Ledger, Running};
pub use self::perform::Performer;
use crate::model::{ActionRecord, ActionState, Outcome, Request};
use crate::pod::progress::Progress;
use crate::store::clock;
use crate::store::run_dir::RunDir;

pub struct Actions {
    ledger: watch::Sender<Ledger>,
    admitted: mpsc::UnboundedSender<Running>,
    /// Held while the agent may make a change on its own, so that `pause` can wait for it.
    unasked: Mutex<()>,
    run_dir: RunDir,
}

/// The admitted actions, on their way to the thread that runs them.
pub struct Queue(mpsc::UnboundedReceiver<Running>);

impl Actions {
    pub fn new(run_dir: RunDir) -> (Self, Queue) {
        let (admitted, queue) = mpsc::unbounded_channel();
        (
            Self { ledger: watch::Sender::default(), admitted, unasked: Mutex::new(()), run_dir },
            Queue(queue),
        )
    }

    pub fn submit(&self, request: Request) -> Option<ActionRecord> {
        self.admit(request, false)
    }

    pub fn submit_unasked(&self, request: Request) -> Option<ActionRecord> {
        self.admit(request, true)
    }

    /// `None` if the thread that runs actions has ended.
    fn admit(&self, request: Request, unasked: bool) -> Option<ActionRecord> {
        let progress = match request {
            Request::Drain { .. } => Progress::default(),
            _ => Progress::giving_way_to_drain(&self.run_dir),
        };
        let mut admission = None;
        self.ledger.send_if_modified(|ledger| {
            admission = Some(ledger.admit(request, progress, unasked, clock::now()));
            false
        });
        match admission? {
            Admission::Answered(record) => Some(record),
            Admission::New(running) => {
                self.admitted.send(running.clone()).ok().map(|()| running.record())
            }
        }
    }

    /// The action's record once it has ended, or its current state after `max_wait`.
    pub async fn await_end(&self, id: &str, max_wait: Duration) -> Option<ActionRecord> {
        let ended = |ledger: &Ledger| {
            ledger.get(id).is_none_or(|record| record.state != ActionState::Running)
        };
        let _ =
            tokio::time::timeout(max_wait, async { self.changes().wait_for(ended).await.is_ok() })
                .await;
        self.ledger.borrow().get(id)
    }

    /// Signals the end of each action.
    pub fn changes(&self) -> watch::Receiver<Ledger> {
        self.ledger.subscribe()
    }

    pub fn running(&self) -> bool {
        self.ledger.borrow().changing_topology().is_some()
    }

    pub fn current_or_latest(&self) -> Option<ActionRecord> {
        self.ledger.borrow().current_or_latest()
    }

    pub fn counts(&self) -> BTreeMap<(&'static str, ActionState), u64> {
        self.ledger.borrow().counts.clone()
    }

    pub async fn unasked_turn(&self) -> MutexGuard<'_, ()> {
        self.unasked.lock().await
    }

    /// Must run inside a `LocalSet`.
    pub async fn run(self: Arc<Self>, mut queue: Queue, performer: Performer) {
        while let Some(action) = queue.0.recv().await {
            let (actions, performer) = (self.clone(), performer.clone());
            tokio::task::spawn_local(async move {
                let name = action.request.name();
                let outcome = Outcome::of(Box::pin(performer.perform(&actions, &action)).await);
                match &outcome {
                    Outcome::Done(message) => tracing::info!("{name}: {message}"),
                    Outcome::Refused(why) => {
                        tracing::warn!(cause = why.cause.as_str(), "{name} refused: {why}")
                    }
                    Outcome::Failed(why) => {
                        tracing::error!(cause = why.cause.as_str(), "{name} failed: {why}")
                    }
                }
                performer.monitor.invalidate();
                actions
                    .ledger
                    .send_modify(|ledger| drop(ledger.close(&action, outcome, clock::now())));
            });
        }
    }
}
