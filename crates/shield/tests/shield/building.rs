//! Declaring sources, and which of them a key belongs to.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::internal::Clock;
use tidewall_shield::{
    BuildError, Builder, GateOptions, Limits, LoadError, Loaded, Loader, Shield, SourceKey, SourceOptions,
};

use crate::rig::{Rig, ms, pass, store};
use crate::script::Scripted;

/// Answers every key with its own name, and cannot list.
struct Named(&'static str);

#[async_trait]
impl Loader for Named {
    async fn load(&self, keys: &[SourceKey], _timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        Ok(vec![Loaded::Found(self.0.into()); keys.len()])
    }
}

/// Each source is given by its pattern and its database.
fn declare(sources: &[(&'static str, usize)]) -> Builder {
    let builder =
        Shield::builder(store(None)).clock(Clock::following_tokio()).origin("shop", Limits::default());
    sources.iter().fold(builder, |builder, &(pattern, db)| {
        let mut options = SourceOptions::default();
        options.db = db;
        builder.source(
            format!("{pattern}@{db}"),
            pattern.parse().unwrap(),
            "shop",
            Arc::new(Named(pattern)),
            options,
        )
    })
}

#[tokio::test(start_paused = true)]
async fn the_pattern_with_the_most_literal_text_wins_in_any_order() {
    let mut sources = [("u:{all:rest}", 0), ("u:{id}:orders", 0), ("u:me:orders", 0)];
    for _ in 0..sources.len() {
        sources.rotate_left(1);
        let shield = declare(&sources).start().unwrap();
        for (key, pattern) in
            [("u:7", "u:{all:rest}"), ("u:7:orders", "u:{id}:orders"), ("u:me:orders", "u:me:orders")]
        {
            assert_eq!(shield.get(0, key.as_bytes()).await, Ok(Some(pattern.into())));
        }
        assert_eq!(shield.get(0, b"u:").await, Ok(None));
        assert_eq!(shield.origins()[0].status().queries, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_lives_in_its_own_database() {
    let shield = declare(&[("u:{a}", 1), ("u:{b}", 2)]).start().unwrap();
    for (db, pattern) in [(0, None), (1, Some("u:{a}")), (2, Some("u:{b}")), (99, None)] {
        assert_eq!(shield.get(db, b"u:7").await, Ok(pattern.map(Into::into)));
    }
    drop(shield.flush(&mut shield.store().lock_all(shield.now()), 1));
    assert_eq!((shield.invalidate(1, b"u:7"), shield.invalidate(2, b"u:7")), (false, true));
}

#[tokio::test(start_paused = true)]
async fn declarations_that_contradict_each_other_are_refused() {
    let error = |builder: Builder| builder.start().err().unwrap();
    let with = |origin, configure: fn(&mut SourceOptions)| {
        let mut options = SourceOptions::default();
        configure(&mut options);
        declare(&[]).source("s", "s:{id}".parse().unwrap(), origin, Arc::new(Named("")), options)
    };
    assert_eq!(
        error(declare(&[]).origin("shop", Limits::default())),
        BuildError::RepeatedName("shop".into())
    );
    assert_eq!(error(declare(&[("a", 0), ("a", 0)])), BuildError::RepeatedName("a@0".into()));
    let tie = BuildError::Tie("a:{x}@0".into(), "{x}:b@0".into());
    assert_eq!(error(declare(&[("a:{x}", 0), ("{x}:b", 0)])), tie);
    assert_eq!(error(with("mall", |_| ())), BuildError::UnknownOrigin("mall".into()));
    assert_eq!(error(with("shop", |options| options.db = 16)), BuildError::UnknownDatabase("s".into()));
    assert_eq!(error(with("shop", |options| options.warm = true)), BuildError::CannotList("s".into()));
    let gated = with("shop", |options| options.gate = Some(GateOptions::default()));
    assert_eq!(error(gated), BuildError::CannotList("s".into()));
    assert!(!with("shop", |_| ()).start().unwrap().sources()[0].warm());
}

#[tokio::test(start_paused = true)]
async fn a_setting_out_of_range_is_refused_by_name() {
    type Spoil = fn(&mut Limits, &mut SourceOptions);
    let cases: [(&str, Spoil); 9] = [
        ("max_concurrency", |limits, _| limits.max_concurrency = 0),
        ("max_rate", |limits, _| limits.max_rate = Some(0.0)),
        ("max_rate", |limits, _| limits.max_rate = Some(f64::NAN)),
        ("timeout", |limits, _| limits.timeout = Duration::ZERO),
        ("settle", |limits, _| limits.settle = Duration::MAX),
        ("jitter", |_, options| options.jitter = 1.5),
        ("refresh_every", |_, options| options.refresh_every = Some(Duration::ZERO)),
        ("rebuild_every", |_, options| options.gate.get_or_insert_default().rebuild_every = Duration::MAX),
        ("error_rate", |_, options| options.gate.get_or_insert_default().error_rate = 1.0),
    ];
    for (spoilt, spoil) in cases {
        let mut limits = Limits::default();
        let mut options = SourceOptions::default();
        spoil(&mut limits, &mut options);
        let loader = Arc::new(Scripted::default());
        let builder =
            declare(&[]).origin("o", limits).source("s", "s:{id}".parse().unwrap(), "o", loader, options);
        let error = builder.start().err();
        assert!(
            matches!(error, Some(BuildError::OutOfRange { setting, .. }) if setting == spoilt),
            "{error:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_shield_stops_its_work() {
    let rig = Rig::start(|plan| {
        plan.options.warm = true;
        plan.script.delay = ms(100);
        plan.script.fill(1000);
    });
    pass(50).await;
    let source = Arc::clone(&rig.source);
    drop(rig);
    pass(1000).await;
    assert_eq!((source.origin().status().queries, source.status().keys), (1 + 8, 0));
}
