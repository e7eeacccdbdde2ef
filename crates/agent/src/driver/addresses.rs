//! The addresses of a stack's services, as its processes get them.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use model::StackName;

use super::Drivers;

type Variables = BTreeMap<String, String>;

/// For each stack, its ports and the variables that name them.
#[derive(Default)]
pub struct Addresses(Mutex<BTreeMap<StackName, (Vec<u16>, Variables)>>);

impl Addresses {
    pub fn variables(&self, stack: &StackName) -> Variables {
        self.lock().get(stack).map(|(_, variables)| variables.clone()).unwrap_or_default()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<StackName, (Vec<u16>, Variables)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drivers {
    /// Pass it to [`Self::set_addresses`].
    pub fn pick_address(&self) -> io::Result<u16> {
        self.process.ports.pick_address()
    }

    /// No instance is given one of the `ports`.
    pub fn set_addresses(&self, stack: &StackName, ports: Vec<u16>, variables: Variables) {
        let mut stacks = self.process.addresses.lock();
        let (before, _) = stacks.remove(stack).unwrap_or_default();
        self.process.ports.exchange(&before, &ports);
        stacks.extend((!ports.is_empty()).then(|| (stack.clone(), (ports, variables))));
    }
}
