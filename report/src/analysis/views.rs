//! Buffers that the program has released, and that its sub-buffers or images keep alive.

use std::collections::HashSet;

use clmem_ledger::{Kind, Object};

use super::evidence::Evidence;
use super::groups::Group;
use crate::sums::SaturatingSum;
use crate::words::{bytes, counted, plural};

pub const ADVICE: &str = "to keep only a part of a buffer, copy that part into a buffer of its own";

/// `sub-buffer` or `image`, for a site that makes views.
pub fn noun(evidence: &Evidence, site: u32) -> &'static str {
    if evidence.history(site).kind == Some(Kind::Image) { "image" } else { "sub-buffer" }
}

/// The released buffers that a group of views keeps alive.
pub fn pinned_by<'a>(evidence: &Evidence<'a>, views: &Group<'a>) -> Option<Group<'a>> {
    let mut seen = HashSet::new();
    let owner = |view: &&'a Object| evidence.chain(view).find(|link| link.bytes > 0);
    let mut pinned = views.views.iter().filter_map(owner).filter(|it| it.refs + it.kept == 0 && seen.insert(it.record));
    let mut group = Group::new(pinned.next()?);
    group.add(group.first);
    pinned.for_each(|buffer| group.add(buffer));
    Some(group)
}

pub fn line(evidence: &Evidence, views: &Group, pinned: &Group) -> String {
    let viewed = views.views.iter().filter_map(|view| view.detail.view_bytes()).saturating_sum();
    format!(
        "{} {} in all, but {} {} ({}) alive, {}",
        plural(views.count, "it covers", "they cover"),
        bytes(viewed),
        plural(views.count, "keeps", "keep"),
        counted(pinned.count, "released buffer"),
        bytes(pinned.bytes),
        pinned.origin(evidence)
    )
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};

    #[test]
    fn views_pin_a_buffer_only_once_it_is_released() {
        let run = MadeUpRun::new(Api::OpenCl);
        let buffer = run.buffer(7, run.context(1), MIB);
        (0..2).for_each(|_| _ = run.sub_buffer(8, buffer, 512));
        let pinned = |evidence: &Evidence| {
            let views = crate::analysis::groups::held(evidence, |_| None).pop()?;
            Some(line(evidence, &views, &pinned_by(evidence, &views)?))
        };
        assert_eq!(run.ask(pinned), None);
        run.release(buffer);
        let expected = "they cover 1 KiB in all, but keep 1 released buffer (1 MiB) alive, created at main (app.c:7)";
        assert_eq!(run.ask(pinned).unwrap(), expected);
    }
}
