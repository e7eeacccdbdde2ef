//! Where slots had their data when their stack was taken down, under `homes/`. The next `up` puts them back there.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{NodeId, ServiceName, SlotName, SlotNumber, StackName};
use store::{Op, Store};

use crate::records::{RecordError, decode, unreadable};
use crate::roster::{put, write};

const HOMES: &str = "homes/";

type OfStack = BTreeMap<SlotName, NodeId>;

#[derive(Default)]
pub(crate) struct Homes(BTreeMap<StackName, Arc<OfStack>>);

impl Homes {
    pub fn load(store: &mut dyn Store) -> Result<Self, RecordError> {
        let mut homes = Self::default();
        for entry in store.range(HOMES)? {
            let (stack, service) = entry.key[HOMES.len()..].split_once('/').unwrap_or_default();
            let stack = stack.parse().map_err(|error| unreadable(&entry, error))?;
            let service: ServiceName = service.parse().map_err(|error| unreadable(&entry, error))?;
            let slots: Vec<(SlotNumber, NodeId)> = decode(&entry, &entry.value)?;
            let named =
                slots.into_iter().map(|(number, node)| (SlotName { service: service.clone(), number }, node));
            Arc::make_mut(homes.0.entry(stack).or_default()).extend(named);
        }
        Ok(homes)
    }

    pub fn of(&self, stack: &StackName) -> Arc<OfStack> {
        self.0.get(stack).cloned().unwrap_or_default()
    }

    /// Adds to what is known of the stack. `None` forgets it, as the data goes too.
    pub fn keep(
        &mut self,
        store: &mut dyn Store,
        stack: &StackName,
        more: Option<OfStack>,
    ) -> Result<(), RecordError> {
        let (before, prefix) = (self.of(stack), format!("{HOMES}{stack}/"));
        let after =
            more.map(|more| OfStack::clone(&before).into_iter().chain(more).collect()).unwrap_or_default();
        if *before == after {
            return Ok(());
        }
        let mut services: BTreeMap<_, Vec<_>> = BTreeMap::new();
        OfStack::iter(&after)
            .for_each(|(slot, node)| services.entry(&slot.service).or_default().push((slot.number, node)));
        let ops = match after.is_empty() {
            true => vec![Op::DeletePrefix { prefix }],
            false => services
                .iter()
                .map(|(name, slots)| put(format!("{prefix}{name}"), slots))
                .collect::<Result<_, _>>()?,
        };
        write(store, ops)?;
        self.0.insert(stack.clone(), Arc::new(after));
        Ok(())
    }
}
