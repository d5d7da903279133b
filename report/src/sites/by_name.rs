//! Which site a name in a template stands for.

use std::collections::HashMap;

use super::resolve::Sites;

pub struct SiteNames<'s> {
    sites: &'s Sites,
    /// The first site that has each name, and whether it is that site's short name.
    first: HashMap<&'s str, (u32, bool)>,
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
    pub fn find(&self, name: &str, own: &[u32]) -> Option<(u32, bool)> {
        let of_own = named(self.sites, own.iter().copied()).find(|(other, _)| *other == name);
        of_own.map(|(_, site)| site).or_else(|| self.first.get(name).copied())
    }
}

fn named(sites: &Sites, ids: impl Iterator<Item = u32> + Clone) -> impl Iterator<Item = (&str, (u32, bool))> {
    let summaries = ids.clone().map(|id| (sites.get(id).summary.as_str(), (id, false)));
    summaries.chain(ids.map(|id| (sites.get(id).place.as_str(), (id, true))))
}
