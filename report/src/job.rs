//! Tells whether another process on this host belongs to the same job as this one.

use clmem_os::{process, supervisor};

use crate::ranks::{rank_in, variable_in};
use crate::words::file_name;

/// The variables by which launchers name a job. A launcher comes before any that it can run inside.
const JOB_NAMES: [&str; 7] = [
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "PMI_KVSNAME",
    "FLUX_JOB_ID",
    "PALS_APID",
    "SLURM_JOB_ID",
    "PBS_JOBID",
];
/// No rank lies under more wrappers than this.
const MOST_WRAPPERS: usize = 8;

/// What the system shows of how a process was started. It shows nothing of another user's environment.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub pid: u32,
    pub rank: Option<u32>,
    environment: String,
    arguments: Vec<String>,
    /// The nearest ancestor that is neither `clmem run` nor a wrapper of the same rank.
    launcher: Option<u32>,
}

impl Launch {
    pub fn of(pid: u32) -> Launch {
        let environment = environment_of(pid);
        let rank = rank_in(&environment);
        let is_wrapper = |&parent: &u32| {
            process::arguments_of(parent).first().is_some_and(|program| file_name(program) == "clmem")
                || rank.is_some() && rank_in(&environment_of(parent)) == rank
        };
        let ancestors = std::iter::successors(process::parent_of(pid), |&pid| process::parent_of(pid));
        let launcher = ancestors.take(MOST_WRAPPERS).find(|parent| !is_wrapper(parent));
        Launch { pid, rank, environment, arguments: process::arguments_of(pid), launcher }
    }

    pub fn is_in_job_of(&self, own: &Launch) -> bool {
        let shares = |name: &str| Some(variable_in(&own.environment, name)? == variable_in(&self.environment, name)?);
        if self.environment.is_empty() {
            return false;
        }
        if shares(supervisor::VARIABLE) == Some(true) {
            return true;
        }
        let has = |name: &&str| [self, own].iter().any(|it| variable_in(&it.environment, name).is_some());
        if let Some(name) = JOB_NAMES.into_iter().find(has) {
            return shares(name) == Some(true);
        }
        let are_alike = match (self.rank, own.rank) {
            (Some(rank), Some(own_rank)) => rank != own_rank,
            _ => self.arguments == own.arguments,
        };
        let is_parent = self.launcher == Some(own.pid) || own.launcher == Some(self.pid);
        are_alike && (is_parent || own.launcher.is_some() && self.launcher == own.launcher)
    }
}

fn environment_of(pid: u32) -> String {
    String::from_utf8_lossy(&process::environment_of(pid)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch((launcher, variables, command): (u32, &str, &str)) -> Launch {
        let environment = variables.replace(' ', "\0");
        let arguments = vec![command.to_owned()];
        Launch { pid: 99, rank: rank_in(&environment), environment, arguments, launcher: Some(launcher) }
    }

    #[test]
    fn a_job_is_told_by_its_name_or_else_by_its_launcher() {
        for (own, other, expected) in [
            ((5, "PMIX_NAMESPACE=a SLURM_JOB_ID=1", "x"), (6, "PMIX_NAMESPACE=a SLURM_JOB_ID=1", "y"), true),
            ((5, "PMIX_NAMESPACE=a SLURM_JOB_ID=1", "x"), (5, "PMIX_NAMESPACE=b SLURM_JOB_ID=1", "x"), false),
            ((5, "SLURM_JOB_ID=1", "x"), (5, "HOME=/", "x"), false),
            ((5, "PMI_RANK=0", "x"), (5, "PMI_RANK=1", "y"), true),
            ((5, "PMI_RANK=0", "x"), (6, "PMI_RANK=1", "x"), false),
            ((5, "CLMEM_RUN_SOCKET=a", "x"), (6, "CLMEM_RUN_SOCKET=a", "y"), true),
            ((5, "CLMEM_RUN_SOCKET=a", "x"), (5, "CLMEM_RUN_SOCKET=b", "x"), true),
            ((5, "HOME=/", "x"), (5, "HOME=/", "y"), false),
            ((5, "HOME=/", "x"), (5, "", "x"), false),
        ] {
            assert_eq!(launch(other).is_in_job_of(&launch(own)), expected, "{own:?} {other:?}");
        }
    }
}
