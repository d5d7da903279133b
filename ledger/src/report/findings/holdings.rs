//! Everything that is alive, grouped so that two moments can be subtracted. No row is ever left out.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::leaks::Group;
use super::{Evidence, unbalanced};
use crate::Kind;
use crate::live::{Ledger, Object, Snapshot};
use crate::report::Totals;
use crate::report::assemble::totals;
use crate::symbols::Symbols;

/// Described in docs/matlab.md. Fields are only ever added.
#[derive(Debug, Default, Serialize)]
pub struct Census {
    pub pid: u32,
    pub seconds: f64,
    pub caveats: Vec<String>,
    /// False once counting has stopped.
    pub reliable: bool,
    pub totals: Totals,
    /// Releases and uses of dead objects.
    pub misuses: u64,
    pub holdings: Vec<Holding>,
}

/// The objects of one kind, from one site, in one state.
#[derive(Debug, Serialize)]
pub struct Holding {
    /// Names this row in every census of the process.
    pub key: String,
    pub kind: &'static str,
    /// `held` by the program, `kept` by the manager alone, or released and `pinned` by other objects.
    pub state: &'static str,
    pub count: u64,
    pub bytes: u64,
    /// The program's references.
    pub references: u64,
    pub site: String,
    /// The path of the MEX file that made them, if one did.
    pub mex: String,
    /// The MEX files that own the references.
    pub held_by: BTreeSet<String>,
    pub scopes: BTreeSet<String>,
    /// The kinds from one of the objects up to its context.
    pub chain: Vec<String>,
    /// The key and the state of their contexts' row; empty where clmem did not see the context being made.
    pub context: String,
    pub context_state: &'static str,
    /// For contexts: the site of a retain that has no release.
    pub retained_at: String,
    /// For contexts: an estimate of what each takes on the device, or 0.
    pub context_cost_bytes: u64,
    pub release_call: &'static str,
}

/// The first site that reads the same, the MEX file, the kind and the state.
type Identity<'e> = (u32, &'e str, Kind, &'static str);

fn state(object: &Object) -> &'static str {
    match (object.refs, object.kept) {
        (0, 0) => "pinned",
        (0, _) => "kept",
        _ => "held",
    }
}

fn key((site, mex, kind, state): Identity) -> String {
    format!("{}/{state}/{site}/{mex}", kind.key())
}

impl Census {
    /// `seconds` is the time since the ledger started.
    pub fn take(ledger: &Ledger, snapshot: &Snapshot, symbols: &mut Symbols, seconds: f64) -> Census {
        let evidence = Evidence::new(ledger, snapshot, symbols, false, seconds);
        Census {
            pid: snapshot.process.pid,
            seconds,
            caveats: snapshot.caveats.clone(),
            reliable: !snapshot.unreliable,
            totals: totals(&evidence),
            misuses: snapshot.incidents.iter().map(|incident| incident.count).sum(),
            holdings: holdings(&evidence),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}

fn holdings(evidence: &Evidence) -> Vec<Holding> {
    let mex_files: Vec<_> = (0..evidence.snapshot.sites.len() as u32).map(|id| evidence.sites.mex_path(id)).collect();
    let identity = |object: &Object| -> Identity {
        let mex = mex_files.get(object.site as usize).copied().flatten().unwrap_or_default();
        (evidence.twin(object.site), mex, object.kind, state(object))
    };
    let mut groups = BTreeMap::new();
    for object in &evidence.snapshot.objects {
        let place = (identity(object), evidence.context_of(object).map(identity));
        let (group, references, scopes) =
            groups.entry(place).or_insert_with(|| (Group::new(object, None), 0, BTreeSet::new()));
        group.add(object);
        *references += u64::from(object.refs);
        scopes.extend(Some(object.scope).filter(|&scope| scope != 0));
    }
    let mut rows = Vec::new();
    for ((own, context), (group, references, scopes)) in groups {
        let is_context = group.first.kind == Kind::Context;
        let retains = if is_context && references > 0 { unbalanced::retains(evidence, &group) } else { Vec::new() };
        let device = evidence.snapshot.devices.get(usize::from(group.first.device)).filter(|_| is_context);
        let context_key = context.map(key).unwrap_or_default();
        rows.push(Holding {
            key: if is_context { key(own) } else { format!("{} in {context_key}", key(own)) },
            kind: group.first.kind.key(),
            state: own.3,
            count: group.count,
            bytes: group.bytes,
            references,
            site: evidence.sites.summary(group.first.site).to_owned(),
            mex: own.1.to_owned(),
            held_by: if references > 0 { owners(evidence, &group) } else { BTreeSet::new() },
            scopes: scopes.into_iter().map(|scope| evidence.ledger.scope_path(scope)).collect(),
            chain: group.chain(evidence),
            context: context_key,
            context_state: context.map_or("", |context| context.3),
            retained_at: retains.first().map(|&site| evidence.sites.summary(site).to_owned()).unwrap_or_default(),
            context_cost_bytes: device.and_then(|device| device.driver.context_cost_bytes).unwrap_or(0),
            release_call: group.release_call(evidence),
        });
    }
    rows
}

/// A persistent context and its queue are made for whoever asks first, who need not be the one that holds them.
fn owners(evidence: &Evidence, group: &Group) -> BTreeSet<String> {
    let first = group.first;
    let same_call = |context: &&Object| evidence.sites.summary(context.site) == evidence.sites.summary(first.site);
    let sites = match (first.kind, evidence.context_of(first).filter(same_call)) {
        (Kind::Context, _) => group.sites.clone(),
        (Kind::Queue, Some(context)) if context.refs > 0 => BTreeSet::from([context.site]),
        _ => return evidence.sites.mex_path(first.site).map(str::to_owned).into_iter().collect(),
    };
    sites.into_iter().flat_map(|site| context_owners(evidence, site)).map(str::to_owned).collect()
}

/// The MEX files that have taken more references to one site's contexts than they have given up.
fn context_owners<'e>(evidence: &'e Evidence, site: u32) -> impl Iterator<Item = &'e str> {
    let mut balances: BTreeMap<Option<&str>, i64> = BTreeMap::new();
    for entry in evidence.snapshot.references.iter().filter(|entry| entry.created_at == site) {
        let change = if entry.is_release { -(entry.count as i64) } else { entry.count as i64 };
        *balances.entry(evidence.sites.mex_path(entry.site)).or_default() += change;
    }
    let held: i64 =
        evidence.contexts.values().filter(|context| context.site == site).map(|context| i64::from(context.refs)).sum();
    // What no retain explains came with the creation.
    let created = held - balances.values().sum::<i64>();
    *balances.entry(evidence.sites.mex_path(site)).or_default() += created;
    balances.into_iter().filter(|&(_, balance)| balance > 0).filter_map(|(file, _)| file)
}
