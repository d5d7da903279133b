//! Which rank of a parallel job this process is.

use crate::model::Process;

/// Each launcher's variables for the rank and for the number of ranks. MPI's come first, because `mpirun`
/// inside a Slurm job passes the job's own variables on to every rank.
const LAUNCHERS: [(&str, &str); 5] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_NTASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// The host, and the rank that this process's environment gives.
pub fn this_process(host: String) -> Process {
    let number = |variable: &str| std::env::var(variable).ok()?.trim().parse().ok();
    let (rank, ranks) = LAUNCHERS.iter().find_map(|(rank, ranks)| Some((number(rank)?, number(ranks)))).unzip();
    Process { host, rank, ranks: ranks.flatten(), ..Process::default() }
}
