//! A library's handle or plan is one thing, so the findings on its buffers, events and streams are one too.

use std::cmp::Reverse;

use clmem_ledger::Kind;

use crate::analysis::Evidence;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::sums::group_by_key;

pub fn join(evidence: &Evidence, findings: &mut [Finding]) {
    let with_origin = |(at, finding): (usize, &Finding)| {
        let is_of_objects = matches!(finding.kind, FindingKind::Growth | FindingKind::Leak);
        let site = *finding.sites.first().filter(|_| is_of_objects && finding.part_of.is_none())?;
        Some(((evidence.handle_call(site)?.known.destroy_call, evidence.line_of(site)), at))
    };
    for mut parts in group_by_key(findings.iter().enumerate().filter_map(with_origin)).into_values() {
        parts.sort_by_key(|&at| {
            let it = &findings[at];
            (it.is_harmless(), it.kind != FindingKind::Growth, Reverse(it.bytes), it.object == Kind::Module.key())
        });
        let (site, object) = (findings[parts[0]].sites[0], findings[parts[0]].object.clone());
        for &at in &parts[1..] {
            // Objects of the same kind, by another way to the line, are other handles.
            let is_on_other_way = findings[at].object == object
                && evidence.sites.get(findings[at].sites[0]).identity != evidence.sites.get(site).identity;
            findings[at].part_of = (!is_on_other_way && !findings[at].is_harmless()).then_some(site);
        }
    }
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpObject, MadeUpRun};
    use crate::model::Ending::Exit;

    /// Line 7 makes a handle through these functions, from the innermost: three buffers, and four events in a loop.
    fn handle(run: &MadeUpRun, context: MadeUpObject, through: &[&str]) -> Vec<MadeUpObject> {
        let parts = [(Kind::Buffer, 1, MIB), (Kind::Buffer, 2, MIB), (Kind::Buffer, 3, 2 * MIB)];
        let make = |(kind, place, bytes)| {
            let frames =
                Vec::from_iter([("inner", "", place)].into_iter().chain(through.iter().map(|&it| (it, "", 0))));
            let call = if kind == Kind::Buffer { "cuMemAlloc" } else { "cuEventCreate" };
            run.make(kind, run.site_through(call, &frames, 7), context, bytes)
        };
        parts.into_iter().chain([(Kind::Event, 4, 0); 4]).map(make).collect()
    }

    fn shown(work: impl Fn(&MadeUpRun, MadeUpObject)) -> Vec<(String, String)> {
        let run = MadeUpRun::new(Api::Cuda);
        work(&run, run.context_from(run.site("cuDevicePrimaryCtxRetain", 1)));
        let said = |it: &&Finding| (it.explanation.headline.clone(), it.explanation.fix.clone().unwrap());
        run.report(Exit(0)).findings_to_show().iter().filter(|it| !it.is_harmless()).map(said).collect()
    }

    #[test]
    fn a_pile_of_handles_is_one_finding_with_the_outermost_librarys_fix() {
        for (through, noun, fix) in [
            (&["cublasCreate_v2"][..], "cuBLAS handle", "call cublasDestroy when"),
            (&["cublasCreate_v2", "cusolverDnCreate"], "cuSOLVER handle", "call cusolverDnDestroy when"),
            (&["cufftMakePlanMany64", "cufftPlan1d"], "cuFFT plan", "call cufftDestroy when"),
            (&["cusparseCreate"], "cuSPARSE handle", "call cusparseDestroy when"),
            (&["ncclCommInitRankFunc(ncclAsyncJob*)"], "NCCL communicator", "call ncclCommDestroy when"),
            (&["cudnnCreate", "torch::handle()"], "cuDNN handle", "let go of whatever owns them in torch; only if"),
        ] {
            let [(headline, advice)] =
                shown(|run, context| _ = run.steps(40, context, |_| handle(run, context, through))).try_into().unwrap();
            assert_eq!(
                headline,
                format!("40 {noun}s (160 MiB) leaked, growing by 1 {noun} (4 MiB) a step, with each launch")
            );
            assert!(advice.starts_with(fix), "{advice}");
        }
    }

    #[test]
    fn many_places_that_each_make_several_objects_do_not_multiply_the_count() {
        let make = |run: &MadeUpRun, context, kind, place| {
            let call = if kind == Kind::Buffer { "cuMemAlloc" } else { "cuStreamCreate" };
            run.make(kind, run.site_through(call, &[("inner", "", place), ("cudnnCreate", "", 0)], 7), context, 0);
        };
        let all = shown(|run, context| {
            for _ in 0..24 {
                (0..4).for_each(|place| make(run, context, Kind::Buffer, place));
                (0..15).for_each(|at| make(run, context, Kind::Stream, 10 + at / 3));
            }
            run.make(Kind::Buffer, run.site("cuMemAlloc", 9), context, 0);
            run.ask(|it| {
                let streams = it.ranked_sites.iter().filter(|&&site| it.history(site).kind == Some(Kind::Stream));
                assert_eq!(
                    it.handles.owning(streams.map(|&site| (site, 72)), true).unwrap().words(),
                    "24 cuDNN handles"
                );
            });
        });
        assert!(all.iter().all(|it| it.0.starts_with("24 cuDNN handles")), "{all:?}");
    }

    #[test]
    fn a_handle_that_a_line_made_on_its_way_does_not_excuse_the_lines_pile() {
        let all = shown(|run, context| {
            handle(run, context, &["cublasCreate_v2"]);
            run.steps(12, context, |_| run.read(run.make(Kind::Buffer, run.site("cuMemAlloc", 7), context, MIB)));
        });
        assert!(all[0].0.starts_with("12 buffers (12 MiB) leaked, growing"), "{all:?}");
    }

    #[test]
    fn plans_of_several_dimensions_may_be_fewer_than_they_look() {
        let all = shown(|run, context| _ = run.steps(40, context, |_| handle(run, context, &["cufftPlan2d"])));
        assert!(all[0].0.starts_with("up to 40 cuFFT plans"), "{all:?}");
    }

    #[test]
    fn a_temporary_of_the_planners_does_not_hide_the_plans() {
        let plan = |run: &MadeUpRun, context| {
            let site = |place| run.site_through("cuMemAlloc", &[("inner", "", place), ("cufftPlan1d", "", 0)], 7);
            run.release(run.make(Kind::Buffer, site(1), context, 8 * MIB));
            run.make(Kind::Buffer, site(2), context, MIB)
        };
        let all = shown(|run, context| _ = run.steps(40, context, |_| plan(run, context)));
        assert!(all[0].0.starts_with("40 cuFFT plans (40 MiB) leaked"), "{all:?}");
    }

    #[test]
    fn handles_that_were_made_in_one_go_are_no_growth_and_leak_as_one() {
        let make = |run: &MadeUpRun, context| {
            let parts = (0..20)
                .flat_map(|_| handle(run, context, &["cublasCreate_v2"]).into_iter().inspect(|&it| run.read(it)));
            (parts.collect::<Vec<_>>(), run.launch(context)).0
        };
        assert_eq!(shown(|run, context| make(run, context).into_iter().for_each(|it| run.release(it))), []);
        let [(headline, _)] = shown(|run, context| _ = make(run, context)).try_into().unwrap();
        assert_eq!(headline, "20 cuBLAS handles (80 MiB) leaked");
    }

    #[test]
    fn a_few_handles_that_are_destroyed_at_the_end_are_only_a_doubt() {
        let run = MadeUpRun::new(Api::Cuda);
        let context = run.context_from(run.site("cuDevicePrimaryCtxRetain", 1));
        run.steps(8, context, |_| handle(&run, context, &["cublasCreate_v2"]))
            .concat()
            .into_iter()
            .for_each(|it| run.release(it));
        let report = run.report(Exit(0));
        assert_eq!((report.findings, report.doubts.len()), (vec![], 1));
        assert!(report.doubts[0].starts_with("cannot tell whether 8 cuBLAS handles (32 MiB)"), "{:?}", report.doubts);
    }

    #[test]
    fn a_handle_for_each_call_is_churn() {
        let destroyed = |run: &MadeUpRun, context| {
            run.steps(40, context, |_| {
                handle(run, context, &["cublasCreate_v2"]).into_iter().for_each(|it| run.release(it))
            });
        };
        let [(headline, fix)] = shown(destroyed).try_into().unwrap();
        assert_eq!(headline, "40 cuBLAS handles created and destroyed within a second");
        assert_eq!(fix, "create each cuBLAS handle once and reuse it");
    }

    #[test]
    fn what_another_function_of_the_library_makes_is_no_handle() {
        let all = shown(|run, context| _ = run.steps(40, context, |_| handle(run, context, &["cusparseCreateCsr"])));
        assert!(all[0].0.starts_with("40 buffers"), "{all:?}");
    }
}
