//! A map that remembers which keys changed, so that the journal holds only those.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

/// New values by key; `None` for a key that was removed.
pub type Rows<K, V> = Vec<(K, Option<V>)>;

#[derive(Debug)]
pub struct Table<K, V> {
    rows: BTreeMap<K, V>,
    changed: BTreeSet<K>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), changed: BTreeSet::new() }
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = BTreeMap<K, V>;
    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}

impl<K: Ord + Clone, V: Clone> Table<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.changed.insert(key.clone());
        self.rows.insert(key, value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let value = self.rows.remove(key)?;
        self.changed.insert(key.clone());
        Some(value)
    }

    pub fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.changed.extend(self.rows.extract_if(.., |_, value| !keep(value)).map(|(key, _)| key));
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let value = self.rows.get_mut(key)?;
        self.changed.insert(key.clone());
        Some(value)
    }

    pub fn or_default(&mut self, key: &K) -> &mut V
    where
        V: Default,
    {
        self.changed.insert(key.clone());
        self.rows.entry(key.clone()).or_default()
    }

    /// The rows that changed since the last call, or every row.
    pub fn take(&mut self, all: bool) -> Rows<K, V> {
        let changed = std::mem::take(&mut self.changed);
        if all {
            return self.rows.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        }
        changed.into_iter().map(|key| (key.clone(), self.rows.get(&key).cloned())).collect()
    }

    pub fn replay(&mut self, rows: Rows<K, V>) {
        for (key, value) in rows {
            match value {
                Some(value) => self.rows.insert(key, value),
                None => self.rows.remove(&key),
            };
        }
    }
}

/// Declares a set of tables, and the struct that carries their changed rows.
macro_rules! tables {
    ($(#[$doc:meta])* $name:ident, $rows:ident { $($(#[$field_doc:meta])* $field:ident: $key:ty => $value:ty,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Default)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $crate::table::Table<$key, $value>,)*
        }

        #[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $rows {
            $(#[serde(skip_serializing_if = "Vec::is_empty")] $field: $crate::table::Rows<$key, $value>,)*
        }

        impl $name {
            pub fn take(&mut self, all: bool) -> $rows {
                $rows { $($field: self.$field.take(all),)* }
            }

            pub fn replay(&mut self, rows: $rows) {
                $(self.$field.replay(rows.$field);)*
            }
        }

        impl $rows {
            pub fn is_empty(&self) -> bool {
                true $(&& self.$field.is_empty())*
            }
        }
    };
}

pub(crate) use tables;
