//! A model of one namespace with one StatefulSet, `db`: the API server's rules, and the moves of the StatefulSet
//! controller, the garbage collector, the kubelets and the volume driver.
//!
//! It uses nothing of Ballast's. `tests/e2e/model.rs` holds it against a real control plane.

use serde_json::{Value, json};

pub const MOST_PODS: usize = 3;
pub const TEMPLATES: [&str; 2] = ["data", "logs"];

/// Milliseconds.
pub type Time = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    Good(u8),
    Crashing,
    NeverReady,
    /// No API server accepts a set with it.
    Invalid,
    /// A strict namespace accepts the set, and refuses its pods.
    Privileged,
}

impl Image {
    pub fn name(self) -> String {
        match self {
            Self::Good(tag) => format!("db:{tag}"),
            Self::Crashing => "db:crash".into(),
            Self::NeverReady => "db:never-ready".into(),
            Self::Invalid => String::new(),
            Self::Privileged => "db:privileged".into(),
        }
    }

    pub fn named(name: &str) -> Self {
        match name.trim_start_matches("db:") {
            "crash" => Self::Crashing,
            "never-ready" => Self::NeverReady,
            "" => Self::Invalid,
            "privileged" => Self::Privileged,
            tag => Self::Good(tag.parse().unwrap()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    pub replicas: usize,
    pub image: Image,
    pub delete_when_scaled: bool,
    pub delete_when_deleted: bool,
    pub fixed: Fixed,
}

/// The fields that no update may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fixed {
    pub service: &'static str,
    pub parallel: bool,
    /// How many of [`TEMPLATES`] it has, and their size in Gi.
    pub templates: usize,
    pub size: u32,
}

impl Spec {
    pub const FIRST: Self = Self {
        replicas: 3,
        image: Image::Good(1),
        delete_when_scaled: false,
        delete_when_deleted: false,
        fixed: Fixed { service: "db", parallel: false, templates: 1, size: 1 },
    };

    pub fn manifest(&self) -> Value {
        let Fixed { service, parallel, templates, size } = self.fixed;
        let policy = |delete| if delete { "Delete" } else { "Retain" };
        let template = |name| {
            let resources = json!({"requests": {"storage": format!("{size}Gi")}});
            json!({"metadata": {"name": name}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": resources}})
        };
        let mut manifest = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {
            "replicas": self.replicas,
            "serviceName": service,
            "podManagementPolicy": if parallel { "Parallel" } else { "OrderedReady" },
            "persistentVolumeClaimRetentionPolicy":
                {"whenScaled": policy(self.delete_when_scaled), "whenDeleted": policy(self.delete_when_deleted)},
            "selector": {"matchLabels": {"app": "db"}},
            "template": {
                "metadata": {"labels": {"app": "db"}},
                "spec": {"containers": [{"name": "db", "image": self.image.name()}]},
            },
        }});
        manifest["spec"]["volumeClaimTemplates"] = TEMPLATES[..templates].iter().map(template).collect();
        manifest
    }

    pub fn of(manifest: &Value) -> Self {
        let spec = &manifest["spec"];
        let (policy, templates) = (&spec["persistentVolumeClaimRetentionPolicy"], &spec["volumeClaimTemplates"]);
        let size = templates[0]["spec"]["resources"]["requests"]["storage"].as_str().unwrap();
        Self {
            replicas: spec["replicas"].as_u64().unwrap() as usize,
            image: Image::named(spec["template"]["spec"]["containers"][0]["image"].as_str().unwrap()),
            delete_when_scaled: policy["whenScaled"] == "Delete",
            delete_when_deleted: policy["whenDeleted"] == "Delete",
            fixed: Fixed {
                service: if spec["serviceName"] == "db" { "db" } else { "peers" },
                parallel: spec["podManagementPolicy"] == "Parallel",
                templates: templates.as_array().unwrap().len(),
                size: size.trim_end_matches("Gi").parse().unwrap(),
            },
        }
    }
}

/// Whose labels a set carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Ballast,
    Released,
    Stranger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Orphan,
    Foreground,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Set {
    pub uid: u64,
    pub generation: u64,
    /// The generation that the controller has seen, and its image.
    pub observed: Option<(u64, Image)>,
    pub created: Time,
    pub deleting: Option<Propagation>,
    pub owner: Owner,
    pub spec: Spec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Ready,
    CrashLooping,
    /// Unready for a reason of its own, until something mends it.
    Ailing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pod {
    pub uid: u64,
    pub owner: Option<u64>,
    pub image: Image,
    pub service: &'static str,
    pub volumes: usize,
    pub phase: Phase,
    /// When it was made, or last turned Ready or unready.
    pub since: Time,
    pub terminating: bool,
    /// Its claims go with it.
    pub owns_claims: bool,
}

impl Pod {
    pub fn is_up(&self) -> bool {
        self.phase == Phase::Ready && !self.terminating
    }

    pub fn runs(&self, spec: &Spec) -> bool {
        self.image == spec.image && self.service == spec.fixed.service && self.volumes >= spec.fixed.templates
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub uid: u64,
    pub requested: u32,
    pub capacity: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotFound,
    Conflict,
    Invalid,
    Forbidden,
}

/// Something that Kubernetes does by itself. Numbers are ordinals, and then places in [`TEMPLATES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Observe,
    Adopt(usize),
    Orphan(usize),
    RemoveSet,
    MakeClaim(usize, usize),
    MakePod(usize),
    TieClaims(usize, bool),
    Terminate(usize),
    Start(usize),
    RemovePod(usize),
    Resize(usize, usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub strict: bool,
    pub set: Option<Set>,
    pub pods: [Option<Pod>; MOST_PODS],
    pub claims: [[Option<Claim>; TEMPLATES.len()]; MOST_PODS],
    pub last_uid: u64,
}

impl Namespace {
    fn new_uid(&mut self) -> u64 {
        self.last_uid += 1;
        self.last_uid
    }

    pub fn admits_pod(&self, image: Image) -> bool {
        image != Image::Invalid && !(self.strict && image == Image::Privileged)
    }

    pub fn create(&mut self, spec: Spec, owner: Owner, now: Time) -> Result<(), Refusal> {
        match self.set {
            _ if spec.image == Image::Invalid => return Err(Refusal::Invalid),
            Some(_) => return Err(Refusal::Conflict),
            None => {}
        }
        let uid = self.new_uid();
        self.set = Some(Set { uid, generation: 1, observed: None, created: now, deleting: None, owner, spec });
        Ok(())
    }

    pub fn update(&mut self, spec: Spec, owner: Owner) -> Result<(), Refusal> {
        let set = self.set.as_mut().ok_or(Refusal::NotFound)?;
        if spec.image == Image::Invalid || spec.fixed != set.spec.fixed {
            return Err(Refusal::Invalid);
        }
        // A change of hands changes the update strategy too.
        set.generation += u64::from((set.spec, set.owner) != (spec, owner));
        (set.spec, set.owner) = (spec, owner);
        Ok(())
    }

    pub fn delete(&mut self, propagation: Propagation) -> Result<(), Refusal> {
        self.set.as_mut().ok_or(Refusal::NotFound)?.deleting = Some(propagation);
        Ok(())
    }

    pub fn delete_pod(&mut self, ordinal: usize) -> Result<(), Refusal> {
        self.pods[ordinal].as_mut().ok_or(Refusal::NotFound)?.terminating = true;
        Ok(())
    }

    pub fn grow(&mut self, ordinal: usize, template: usize, size: u32) -> Result<(), Refusal> {
        let claim = self.claims[ordinal][template].as_mut().ok_or(Refusal::NotFound)?;
        if size < claim.capacity {
            return Err(Refusal::Invalid);
        }
        claim.requested = size;
        Ok(())
    }

    /// All that could happen next, in any order.
    pub fn moves(&self) -> Vec<Move> {
        let mut moves = Vec::new();
        if let Some(set) = &self.set {
            match set.deleting {
                Some(propagation) => moves.extend(self.collect(set, propagation)),
                None => moves.extend(self.reconcile(set)),
            }
            if set.deleting.is_none() && set.observed != Some((set.generation, set.spec.image)) {
                moves.push(Move::Observe);
            }
        }
        for ordinal in 0..MOST_PODS {
            match &self.pods[ordinal] {
                Some(pod) if pod.terminating => moves.push(Move::RemovePod(ordinal)),
                Some(pod) if pod.phase == Phase::Starting && pod.image != Image::NeverReady => {
                    moves.push(Move::Start(ordinal));
                }
                Some(_) | None => {}
            }
            let growing = |claim: &Option<Claim>| claim.is_some_and(|claim| claim.capacity < claim.requested);
            moves.extend(self.claims[ordinal].iter().position(growing).map(|it| Move::Resize(ordinal, it)));
        }
        moves
    }

    /// The garbage collector.
    fn collect(&self, set: &Set, propagation: Propagation) -> Option<Move> {
        let mut owned = (0..MOST_PODS).filter(|it| self.pods[*it].is_some_and(|pod| pod.owner == Some(set.uid)));
        match propagation {
            _ if owned.clone().next().is_none() => Some(Move::RemoveSet),
            Propagation::Orphan => owned.next().map(Move::Orphan),
            Propagation::Foreground => {
                owned.find(|it| self.pods[*it].is_some_and(|pod| !pod.terminating)).map(Move::Terminate)
            }
        }
    }

    /// The StatefulSet controller, under `OnDelete`.
    fn reconcile(&self, set: &Set) -> Option<Move> {
        let (spec, ordered) = (&set.spec, !set.spec.fixed.parallel);
        for (ordinal, pod) in self.pods.iter().enumerate() {
            let doomed = spec.delete_when_scaled && ordinal >= spec.replicas;
            match pod {
                Some(pod) if pod.owner.is_none() && !pod.terminating => return Some(Move::Adopt(ordinal)),
                Some(pod) if pod.owner.is_some() && pod.owns_claims != doomed => {
                    return Some(Move::TieClaims(ordinal, doomed));
                }
                Some(_) | None => {}
            }
        }
        let mut stalled = false;
        for ordinal in 0..spec.replicas {
            let unmade = self.claims[ordinal][..spec.fixed.templates].iter().position(Option::is_none);
            match (&self.pods[ordinal], unmade) {
                (Some(pod), _) if pod.owner.is_none() || ordered && !pod.is_up() => return None,
                (_, Some(template)) => return Some(Move::MakeClaim(ordinal, template)),
                (None, None) => return self.admits_pod(spec.image).then_some(Move::MakePod(ordinal)),
                // It tries to add the volume to the running pod, is refused, and gets no further.
                (Some(pod), None) => stalled |= pod.volumes < spec.fixed.templates,
            }
            // In parallel it works in batches: the first pod, and then the next two.
            if stalled && (ordered || ordinal == 0 || ordinal + 1 == spec.replicas) {
                return None;
            }
        }
        let mut condemned = (spec.replicas..MOST_PODS).rev().filter_map(|it| Some((it, self.pods[it]?)));
        let (ordinal, pod) = condemned.find(|(_, pod)| ordered || !pod.terminating)?;
        (!pod.terminating).then_some(Move::Terminate(ordinal))
    }

    /// Makes one of [`Self::moves`].
    pub fn make(&mut self, next: Move, now: Time) {
        let set = self.set;
        match next {
            Move::Observe => self.set = set.map(|set| Set { observed: Some((set.generation, set.spec.image)), ..set }),
            Move::Adopt(ordinal) => self.pod(ordinal).owner = set.map(|set| set.uid),
            Move::Orphan(ordinal) => self.pod(ordinal).owner = None,
            Move::RemoveSet => {
                let set = self.set.take().unwrap();
                if set.deleting == Some(Propagation::Foreground) && set.spec.delete_when_deleted {
                    self.claims[..set.spec.replicas]
                        .iter_mut()
                        .for_each(|it| it[..set.spec.fixed.templates].fill(None));
                }
            }
            Move::MakeClaim(ordinal, template) => {
                let size = set.unwrap().spec.fixed.size;
                self.claims[ordinal][template] = Some(Claim { uid: self.new_uid(), requested: size, capacity: size });
            }
            Move::MakePod(ordinal) => {
                let Set { uid: owner, spec, .. } = set.unwrap();
                self.pods[ordinal] = Some(Pod {
                    uid: self.new_uid(),
                    owner: Some(owner),
                    image: spec.image,
                    service: spec.fixed.service,
                    volumes: spec.fixed.templates,
                    phase: Phase::Starting,
                    since: now,
                    terminating: false,
                    owns_claims: false,
                });
            }
            Move::TieClaims(ordinal, tied) => self.pod(ordinal).owns_claims = tied,
            Move::Terminate(ordinal) => self.pod(ordinal).terminating = true,
            Move::Start(ordinal) => match self.pod(ordinal) {
                pod if pod.image == Image::Crashing => pod.phase = Phase::CrashLooping,
                pod => (pod.phase, pod.since) = (Phase::Ready, now),
            },
            Move::RemovePod(ordinal) => {
                let pod = self.pods[ordinal].take().unwrap();
                if pod.owns_claims {
                    self.claims[ordinal][..pod.volumes].fill(None);
                }
            }
            Move::Resize(ordinal, template) => {
                self.claims[ordinal][template].iter_mut().for_each(|claim| claim.capacity = claim.requested);
            }
        }
    }

    pub fn pod(&mut self, ordinal: usize) -> &mut Pod {
        self.pods[ordinal].as_mut().unwrap()
    }
}
