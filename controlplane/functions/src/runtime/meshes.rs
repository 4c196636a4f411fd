//! Reconciling a FunctionMesh.

use blixt_api::{Event, Reason};
use blixt_kube::{Action, Cache, Desired, Handle, Reconciler, Write, WriteError};
use kube::{ResourceExt, api::DynamicObject};

use super::{Error, find};
use crate::{
    api::{Conditions, Function, FunctionMesh, MeshStatus, Sink, Source, Strings},
    component::{Kind, is_managed},
    mesh::{Entry, entries},
    status::{Step, is_child_ready},
    validate::Invalid,
};

const MESH_READY: &str = "MeshReady";

pub(super) struct Meshes {
    /// All Functions, Sources and Sinks.
    pub(super) children: [Cache<DynamicObject>; 3],
}

/// One pass over a mesh's children. A child that fails holds up no other.
struct Pass<'a> {
    mesh: &'a Handle<FunctionMesh>,
    worst: Step,
    failure: Option<Error>,
}

impl Reconciler for Meshes {
    type Object = FunctionMesh;
    type Error = Error;

    async fn reconcile(&self, mesh: &Handle<FunctionMesh>) -> Result<Action, Error> {
        if !is_managed(&mesh.metadata) {
            return Ok(Action::await_change());
        }
        let mut pass = Pass { mesh, worst: Step::NoAction, failure: None };
        let mut status = pass.all(&self.children).await.unwrap_or_else(|invalid| {
            mesh.raise(Event::warning(Reason::InvalidSpec, invalid.to_string()));
            pass.worst = Step::Update;
            mesh.status.clone().unwrap_or_default()
        });
        status.condition = pass.worst.condition(MESH_READY);
        status.observed_generation = mesh.metadata.generation;
        if mesh.status.as_ref() != Some(&status) {
            mesh.set_status(&status).await?;
        }
        pass.failure.map_or(Ok(Action::await_change()), Err)
    }
}

impl Pass<'_> {
    async fn all(&mut self, caches: &[Cache<DynamicObject>; 3]) -> Result<MeshStatus, Invalid> {
        let functions = entries::<Function>(self.mesh, &self.mesh.spec.functions)?;
        let sources = entries::<Source>(self.mesh, &self.mesh.spec.sources)?;
        let sinks = entries::<Sink>(self.mesh, &self.mesh.spec.sinks)?;
        Ok(MeshStatus {
            function_conditions: self.kind::<Function>(&caches[0], &functions).await,
            source_conditions: self.kind::<Source>(&caches[1], &sources).await,
            sink_conditions: self.kind::<Sink>(&caches[2], &sinks).await,
            ..MeshStatus::default()
        })
    }

    async fn kind<K: Kind>(
        &mut self,
        cache: &Cache<DynamicObject>,
        entries: &[Entry<'_>],
    ) -> Conditions {
        let (condition, mut conditions) = (format!("{}Ready", K::kind(&())), Conditions::new());
        for entry in entries {
            let step = self.child::<K>(cache, entry).await.unwrap_or_else(|error| {
                self.failure.get_or_insert(error);
                Step::blocked(cache.get(&self.namespace(), &entry.child).as_deref())
            });
            self.worst = self.worst.max(step);
            conditions.insert(entry.name.to_owned(), step.condition(&condition));
        }
        if let Err(error) = self.prune(cache, entries).await {
            self.failure.get_or_insert(error.into());
        }
        conditions
    }

    async fn child<K: Kind>(
        &self,
        cache: &Cache<DynamicObject>,
        entry: &Entry<'_>,
    ) -> Result<Step, Error> {
        let live = find(cache, &self.namespace(), &entry.child).await?;
        let live = live.as_deref();
        let spec = match entry.child_spec::<K>(self.mesh, live) {
            Ok(spec) => spec,
            Err(invalid) => {
                self.mesh.raise(Event::warning(Reason::InvalidSpec, invalid.to_string()));
                return Ok(Step::blocked(live));
            }
        };
        let desired = Desired { labels: Strings::new(), spec };
        let write = cache.plan(&**self.mesh, &entry.child, live, Some(desired)).await?;
        let step = Step::of(live, write.as_ref().map(Write::operation), is_child_ready);
        if let Some(write) = write.filter(|_| live.is_none_or(|it| is_managed(&it.metadata))) {
            write.commit().await?;
        }
        Ok(step)
    }

    /// Deletes the children that have no entry any more.
    async fn prune(
        &self,
        cache: &Cache<DynamicObject>,
        entries: &[Entry<'_>],
    ) -> Result<(), WriteError> {
        for child in cache.list(&self.namespace()) {
            let name = child.name_any();
            if is_managed(&child.metadata)
                && entries.iter().all(|entry| entry.child != name)
                && let Some(write) = cache.plan(&**self.mesh, &name, Some(&child), None).await?
            {
                write.commit().await?;
            }
        }
        Ok(())
    }

    fn namespace(&self) -> String {
        self.mesh.namespace().unwrap_or_default()
    }
}
