//! Which site a name in a template stands for.

use std::collections::HashMap;

use super::resolve::Sites;
use crate::mention::NamedSite;

pub struct SiteNames<'s> {
    sites: &'s Sites,
    /// The first site that has each name.
    first: HashMap<&'s str, NamedSite<'s>>,
}

impl<'s> SiteNames<'s> {
    pub fn of(sites: &'s Sites, ids: impl Iterator<Item = u32> + Clone) -> SiteNames<'s> {
        let mut first = HashMap::new();
        for (name, site) in named(sites, ids) {
            first.entry(name).or_insert(site);
        }
        SiteNames { sites, first }
    }

    /// Several stacks can read the same, so the sites that the text is about come first.
    pub fn find(&self, name: &str, own: &[u32]) -> Option<NamedSite<'s>> {
        let of_own = named(self.sites, own.iter().copied()).find(|(other, _)| *other == name);
        of_own.map(|(_, site)| site).or_else(|| self.first.get(name).copied())
    }
}

/// Every name by which a template may call these sites. Whole summaries come before short names.
fn named(sites: &Sites, ids: impl Iterator<Item = u32> + Clone) -> impl Iterator<Item = (&str, NamedSite<'_>)> {
    let names_of = move |id: u32, is_short: bool| {
        let site = sites.get(id);
        let name = if is_short { &site.place } else { &site.summary };
        let by_hash = site.names_by_hash.as_ref().map(|names| &names[usize::from(is_short)]);
        [name].into_iter().chain(by_hash).map(move |called| (called.as_str(), NamedSite { site: id, is_short, name }))
    };
    ids.clone().flat_map(move |id| names_of(id, false)).chain(ids.flat_map(move |id| names_of(id, true)))
}
