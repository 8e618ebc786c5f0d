//! Executing a task on this machine. Each attempt is planned, handed to a runner, watched and judged.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use subagent_runner::lock;
use subagent_runner::protocol::Launch;
use subagent_runner::sandbox::{Network, Rules};
use subagent_runner::tmpdir;
use subagent_runner::watch::FileLists;
use tokio_util::sync::CancellationToken;

use super::retry::with_retries;
use super::scheduler::Admission;
use crate::attempt::{Attempt, CallHandler, Input, LaunchError};
use crate::core::evidence::List;
use crate::core::finish::{Draft, Failure};
use crate::core::outcome::Status;
use crate::core::task::ResolvedTask;
use crate::core::verdict::{self, Circumstances, End, Observation};
use crate::features::context::{RunContext, RunTask};
use crate::features::ledger::EvidenceWriter;
use crate::features::tools::{Caller, ToolCalls, Toolbox};
use crate::resources::blocking;
use crate::resources::plan::{Library, ModelAccess, Plan, PlanRequest, Planner};
use crate::resources::pool::{Lease, Pool};

/// How much later than its runners a dispatcher may hear of a signal.
const SIGNAL_DELAY: Duration = Duration::from_millis(50);

pub struct Local {
    pub planner: Arc<Planner>,
    pub pool: Arc<Pool>,
    pub toolbox: Arc<Toolbox>,
    pub keep_warm: Duration,
    /// The engine that owns this executor, for the tools that start other tasks.
    pub engine: Weak<dyn RunTask>,
}

/// One task, as an attempt is asked to run it.
#[derive(Clone)]
pub struct Assignment {
    pub task: Arc<ResolvedTask>,
    pub context: RunContext,
    pub model: ModelAccess,
    /// Whether it only stands for the tasks of a server, which become its children.
    pub is_for_server: bool,
}

/// An attempt that is under way.
pub struct Started {
    lease: Lease,
    attempt: Attempt,
    is_evidence: bool,
    has_parent: bool,
    pub tools: Arc<ToolCalls>,
}

/// A plan, and a runner that is ready for it.
struct Prepared {
    plan: Plan,
    launch: Launch,
    /// A copy of its ruleset, for the file tools.
    rules: Option<Rules>,
}

impl Assignment {
    pub fn of_script(task: Arc<ResolvedTask>, context: RunContext) -> Self {
        Self { task, context, model: ModelAccess::default(), is_for_server: false }
    }

    /// Whether what its processes do is a model subagent's evidence: it is code that works for one,
    /// or it is an agent program, which runs code of its own.
    fn is_evidence(&self) -> bool {
        let only_converses = self.task.work.is_goal() && self.task.goal_options.with.is_none();
        self.context.ledger.is_some() && !only_converses
    }

    /// Runs work that looks at the task's paths on another thread, for a bounded time.
    pub async fn look_up<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        blocking::look_up(self.task.limits, &self.context.cancel, work).await
    }

    /// The request for its plan. It compiles the task's patterns of tools, which can take a while.
    pub fn request(&self, toolbox: &Toolbox) -> Result<PlanRequest> {
        Ok(PlanRequest {
            task: Arc::clone(&self.task),
            tools: toolbox.granted_to(&self.task, &self.context)?,
            lineage: self.context.origin.as_ref().map(|origin| origin.lineage()),
            model: self.model.clone(),
            lists_files: self.is_evidence(),
            has_no_input: self.task.input.is_none() && !self.context.inherit_stdin,
            is_for_model: self.is_for_server || self.task.work.is_goal(),
        })
    }
}

impl Local {
    pub async fn run_script(&self, assignment: &Assignment, admission: &Admission) -> Draft {
        let Assignment { task, context, .. } = assignment;
        let input = |plan: &Plan| match (task.input.clone(), plan.tools.is_empty()) {
            _ if context.inherit_stdin => Input::Inherited,
            (Some(input), true) => Input::Line(input),
            (Some(input), false) => Input::LineAndReplies(input),
            (None, true) => Input::Nothing,
            (None, false) => Input::OnlyReplies,
        };
        let attempt = || async {
            let started = self.start(assignment, input).await?;
            let tools = Arc::clone(&started.tools);
            self.complete(started, &*tools, &context.cancel).await
        };
        with_retries(task, admission, &context.cancel, attempt).await
    }

    /// Plans a task without running it.
    pub async fn plan(&self, assignment: &Assignment) -> Result<Plan, Failure> {
        let planning = self.planning(assignment);
        let library = Arc::clone(&self.pool.scratch().library);
        assignment.look_up(|| planning(library)).await?.map_err(Failure::not_started)
    }

    /// The work of planning a task, for another thread.
    ///
    /// That thread can be stuck for ever. By then it must hold neither the pool nor the toolbox,
    /// since the dispatcher cleans up when those are dropped.
    fn planning(
        &self,
        assignment: &Assignment,
    ) -> impl FnOnce(Arc<Library>) -> Result<Plan> + use<> {
        let assignment = assignment.clone();
        let planner = Arc::clone(&self.planner);
        let toolbox = Arc::clone(&self.toolbox);
        move |library| {
            let request = assignment.request(&toolbox)?;
            drop((assignment, toolbox));
            planner.plan(&request, library)
        }
    }

    /// Hands the task to a runner, or to another if the first has died while it was idle.
    pub async fn start(
        &self,
        assignment: &Assignment,
        input: impl Fn(&Plan) -> Input,
    ) -> Result<Started, Failure> {
        loop {
            let (mut lease, prepared) = self.prepare(assignment).await?;
            let was_new = lease.is_new();
            // `None` means that another runner is to be tried.
            let failure = match prepared {
                Ok(Prepared { plan, launch, rules }) => {
                    match Attempt::launch(&mut lease, &plan, launch, &input(&plan)).await {
                        Ok(attempt) => {
                            return self.started(assignment, lease, attempt, plan, rules);
                        }
                        Err(LaunchError::RunnerIsDead(_)) if !was_new => None,
                        Err(LaunchError::RunnerIsDead(why)) => {
                            let why = format!("the runner did not start: {why}");
                            Some(failure_of_runner(assignment, why).await)
                        }
                        Err(LaunchError::Pipes(why)) => Some(Failure::not_started(format!(
                            "cannot make the task's pipes: {why}"
                        ))),
                    }
                }
                Err(why) if was_new || lease.is_ready() => Some(Failure::not_started(why)),
                Err(_) => None,
            };
            self.pool.give_back(lease).await;
            if let Some(failure) = failure {
                return Err(failure);
            }
        }
    }

    /// Does all that can block, in one visit to another thread.
    async fn prepare(&self, assignment: &Assignment) -> Result<(Lease, Result<Prepared>), Failure> {
        let pool = Arc::clone(&self.pool);
        let planning = self.planning(assignment);
        let keep_warm = self.keep_warm;
        // While the task is planned, the runner waits here and not with the other thread. So it is
        // cleaned up when this future gives up, even if that thread is stuck.
        let waiting = Arc::new(Mutex::new(None));
        let for_thread = Arc::downgrade(&waiting);
        let swap = move |lease: Option<Lease>| {
            std::mem::replace(&mut *lock(&*for_thread.upgrade()?), lease)
        };
        let preparing = move || {
            // A new runner starts up while the task is planned.
            let lease = pool.take()?;
            let library = Arc::clone(lease.library());
            swap(Some(lease));
            drop(pool);
            let plan = planning(library);
            let mut lease = swap(None).context("nobody waits for the plan any more")?;
            let prepared = plan.and_then(|plan| ready_runner(&mut lease, plan, keep_warm));
            anyhow::Ok((lease, prepared))
        };
        match assignment.look_up(preparing).await? {
            Ok(prepared) => Ok(prepared),
            Err(why) => Err(failure_of_runner(assignment, format!("{why:#}")).await),
        }
    }

    fn started(
        &self,
        assignment: &Assignment,
        lease: Lease,
        attempt: Attempt,
        plan: Plan,
        rules: Option<Rules>,
    ) -> Result<Started, Failure> {
        let tools = ToolCalls::new(Caller {
            plan: Arc::new(plan),
            context: assignment.context.clone(),
            tmpdir: lease.directory().join(tmpdir::NAME),
            rules,
            toolbox: Arc::clone(&self.toolbox),
            engine: self.engine.upgrade().ok_or_else(Failure::stopped_on_request)?,
        });
        Ok(Started {
            lease,
            attempt,
            is_evidence: assignment.is_evidence(),
            has_parent: assignment.context.origin.is_some(),
            tools: Arc::new(tools),
        })
    }

    /// Watches an attempt to its end, with `handler` answering its calls, and judges it.
    pub async fn complete(
        &self,
        started: Started,
        handler: &dyn CallHandler,
        cancel: &CancellationToken,
    ) -> Result<Draft, Failure> {
        let Started { mut lease, attempt, is_evidence, has_parent, tools } = started;
        let plan = Arc::clone(tools.plan());
        let helper = tools.helper.subscribe();
        let seen = attempt.watch(&mut lease, &plan, handler, helper, cancel).await;
        let refused_calls = tools.take_refusals();
        // A file tool or a child that outlasted the script may have written in its TMPDIR after the
        // runner had emptied that.
        if tools.close().await {
            lease.retire();
        }
        self.pool.give_back(lease).await;
        if is_evidence {
            record_use_of_files(&tools.evidence, &plan, &seen);
        }

        let was_interrupted = matches!(seen.end, End::Lost(_)) && is_being_cancelled(cancel).await;
        let options = self.toolbox.output;
        let lacks_helpers = plan.library.is_missing;
        let is_slow = seen.is_slow_to_judge(&plan.task);
        let judging = blocking::run_if(is_slow, move || {
            let sandbox = plan.sandbox.as_ref();
            let circumstances = Circumstances {
                task: &plan.task,
                mask: &plan.mask,
                options,
                has_parent,
                refused_calls: &refused_calls,
                ignored: sandbox.map_or(&[], |sandbox| &sandbox.ignored),
                is_too_wide: &|path| {
                    sandbox.is_none_or(|it| it.access.is_too_wide_to_propose(path))
                },
            };
            verdict::judge(seen, &circumstances)
        });
        let judged = blocking::until_soon_after(cancel, judging).await;
        let mut draft = judged.ok_or_else(Failure::stopped_on_request)?;
        if was_interrupted {
            draft.fail(Failure::stopped_on_request());
        }
        if lacks_helpers && draft.outcome.status != Status::Ok {
            let advice = "`ulimit -f` is too low for the files that scripts import to be written";
            draft.outcome.hint.get_or_insert_with(|| advice.into());
        }
        Ok(draft)
    }
}

/// A terminal sends its signal to the whole process group, and so kills a runner that has only just
/// started. This tells whether that is why a runner has died.
async fn is_being_cancelled(cancel: &CancellationToken) -> bool {
    tokio::time::timeout(SIGNAL_DELAY, cancel.cancelled()).await.is_ok()
}

async fn failure_of_runner(assignment: &Assignment, why: String) -> Failure {
    if is_being_cancelled(&assignment.context.cancel).await {
        Failure::cancelled_before_start()
    } else {
        Failure::not_started(why)
    }
}

fn ready_runner(lease: &mut Lease, plan: Plan, keep_warm: Duration) -> Result<Prepared> {
    let mut launch = lease.prepare(&plan).inspect_err(|_| lease.check_alive())?;
    // A single run is spared the preparations for a warm start.
    if plan.may_start_warm()
        && !lease.is_new()
        && !keep_warm.is_zero()
        && let Some(server) = plan.library.warm_server()
        && let Some(rules_digest) = lease.keep_warm()
    {
        launch.warmth = plan.warmth(server, rules_digest, keep_warm);
    }
    let rules = lease.rules().filter(|_| plan.sandbox.is_some() && !plan.tools.is_empty());
    Ok(Prepared { rules: rules.map(Rules::try_clone).transpose()?, plan, launch })
}

/// Records what a task's own processes have read and changed, without a tool.
fn record_use_of_files(evidence: &EvidenceWriter, plan: &Plan, seen: &Observation) {
    let files = match &seen.end {
        End::NotStarted(_) => return,
        End::Lost(_) => &FileLists::default(),
        End::Ended(ending) => &ending.findings.files,
    };
    // A task that may write nothing has changed nothing, whether or not it was watched.
    let cannot_write = plan.sandbox.is_some() && plan.writable.0.is_empty();
    for (list, paths, is_whole) in [
        (List::FilesRead, &files.read, files.has_all_read),
        (List::FilesChanged, &files.changed, files.has_all_changed || cannot_write),
    ] {
        for path in paths {
            evidence.add(list, &path.to_string_lossy());
        }
        if !is_whole {
            evidence.mark_incomplete(list);
        }
    }
    if plan.sandbox.is_none() || plan.task.grants.network != Network::default() {
        evidence.mark_incomplete(List::Urls);
    }
}
