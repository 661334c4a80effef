use std::sync::LazyLock;

use tidewall_spec::{ALL, ANY, Catalogue, Category, FAST, NONE, ONE, R, READ, Routing, Spec, W, WRITE};

use crate::{DEFAULT_USER, Denial, RuleContext, User, Users, file};

static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    let specs = [
        Spec::new("read", 2, READ, ONE.needs(R), Routing::ByKeys, ""),
        Spec::new("size", 2, READ | FAST, ONE.needs(ANY), Routing::ByKeys, ""),
        Spec::new("store", -3, WRITE, ALL.needs(W).then(R), Routing::ByKeys, ""),
        Spec::new("listen", -2, 0, NONE.needs(ANY), Routing::SubscribePattern, ""),
    ];
    let register = |(index, spec): (usize, Spec)| spec.registered(index, Some(Category::String));
    let specs = specs.into_iter().enumerate().map(register).collect::<Vec<_>>().leak();
    Catalogue::new(specs.iter().collect())
});

fn context() -> RuleContext {
    RuleContext { catalogue: &CATALOGUE, starts_with_all_channels: false }
}

fn user(rules: &str) -> User {
    let rules: Vec<_> = rules.split(' ').collect();
    User::new("ann", context()).with_rules(&rules, context()).unwrap()
}

fn check(user: &User, request: &str) -> Result<(), Denial> {
    let name = request.split(' ').next().unwrap();
    let args: Vec<_> = request.split(' ').map(str::as_bytes).collect();
    user.check(CATALOGUE.find(name).unwrap(), &args)
}

#[test]
fn each_key_needs_the_rights_that_its_spec_gives() {
    let user = user("+@all %R~in:* %W~out:*");
    assert_eq!(check(&user, "store out:1 in:1 in:2"), Ok(()));
    assert_eq!(check(&user, "store in:1 in:2"), Err(Denial::Key(1)));
    assert_eq!(check(&user, "store out:1 in:1 out:2"), Err(Denial::Key(3)));
    assert_eq!(check(&user, "size out:1"), Ok(()));
    assert_eq!(check(&user, "size other"), Err(Denial::Key(1)));
}

#[test]
fn categories_follow_from_flags_and_family() {
    let user = user("~* +@string -@write -@fast");
    assert_eq!(check(&user, "read key"), Ok(()));
    assert_eq!(check(&user, "size key"), Err(Denial::Command));
    assert_eq!(check(&user, "store to from"), Err(Denial::Command));
}

#[test]
fn a_channel_pattern_must_be_one_of_the_users_own() {
    let user = user("+@all &news:*");
    assert_eq!(check(&user, "listen news:*"), Ok(()));
    assert_eq!(check(&user, "listen news:* news:a*"), Err(Denial::Channel(2)));
}

#[test]
fn any_user_loads_again_from_its_description() {
    let rules = [
        "on",
        "off",
        "nopass",
        ">secret",
        "+@read",
        "-@fast",
        "+store",
        "-read",
        "+read|a",
        "+@all",
        "%R~a*",
        "%W~a*",
        "~b",
        "resetkeys",
        "&c*",
        "resetchannels",
        "(+size ~z)",
    ];
    let requests = ["read a", "read b", "size z", "size a", "store a b", "store b a", "listen c*"];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let chosen: Vec<_> = (0..rng.usize(1..10)).map(|_| rules[rng.usize(..rules.len())]).collect();
        let original = user(&chosen.join(" "));
        let definitions = file::parse(original.describe().as_bytes(), context()).unwrap();
        let loaded = file::define(&definitions, context()).unwrap().remove(0);
        assert_eq!(loaded.describe(), original.describe());
        for request in requests {
            assert_eq!(check(&loaded, request), check(&original, request), "{request} under {chosen:?}");
        }
    }
}

#[test]
fn the_default_user_stays_and_follows_requirepass() {
    let mut users = Users::new(vec![user("on")], "", context());
    assert!(users.default_user().is_open() && users.default_user().is_unrestricted());
    assert!(!users.remove(DEFAULT_USER.as_bytes()));
    users.set_requirepass("secret");
    users.replace(Vec::new(), context());
    assert!(users.get(b"ann").is_none());
    assert!(users.default_user().accepts(b"secret") && !users.default_user().accepts(b"other"));
}
