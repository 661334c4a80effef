//! A web service whose reads go through a cache.
//!
//! ```console
//! $ cargo run -p tidewall-shield --example axum
//! $ curl -i localhost:3000/users/7
//! $ curl -X PUT localhost:3000/users/7 --json '{"name": "Ada"}'
//! $ curl -i localhost:3000/users/7000
//! ```

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tidewall_shield::{Cache, CacheError, Limits, StartError};
use tokio::net::TcpListener;
use tokio::sync::RwLock;

#[derive(Clone, Serialize, Deserialize)]
struct User {
    name: String,
}

/// Stands for a connection pool, and is as slow as one.
#[derive(Clone)]
struct Database(Arc<RwLock<HashMap<u64, User>>>);

impl Database {
    fn with_users(count: u64) -> Self {
        let users = (1..=count).map(|id| (id, User { name: format!("User {id}") }));
        Self(Arc::new(RwLock::new(users.collect())))
    }

    async fn users(self, ids: Vec<u64>) -> Result<Vec<(u64, User)>, Infallible> {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let rows = self.0.read().await;
        Ok(ids.into_iter().filter_map(|id| Some((id, rows.get(&id)?.clone()))).collect())
    }

    async fn ids(self) -> Result<Vec<u64>, Infallible> {
        Ok(self.0.read().await.keys().copied().collect())
    }

    async fn save(&self, id: u64, user: User) {
        self.0.write().await.insert(id, user);
    }
}

#[derive(Clone)]
struct App {
    database: Database,
    users: Cache<u64, User>,
}

impl App {
    fn start(database: Database) -> Result<Self, StartError> {
        let for_rows = database.clone();
        let for_ids = database.clone();
        let users = Cache::builder("user", "user:{id:int}")
            .load_batch(100, move |ids| for_rows.clone().users(ids))
            .keys(move || for_ids.clone().ids())
            .gate()
            .ttl(Duration::from_secs(60))
            .stale_if_error(Duration::from_secs(600))
            .limits(Limits::default().max_concurrency(4))
            .max_memory(64 << 20)
            .start()?;
        Ok(Self { database, users })
    }
}

/// A failure is never a missing user, so it is never a 404.
struct Failure(CacheError);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        eprintln!("{}", self.0);
        match self.0 {
            CacheError::Origin(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

async fn show(State(app): State<App>, Path(id): Path<u64>) -> Result<Response, Failure> {
    let answer = app.users.lookup(&id).await.map_err(Failure)?;
    let served = [("x-cache", format!("{:?}", answer.served))];
    Ok((served, answer.value.map(Json).ok_or(StatusCode::NOT_FOUND)).into_response())
}

async fn save(State(app): State<App>, Path(id): Path<u64>, Json(user): Json<User>) -> Result<(), Failure> {
    app.database.save(id, user).await;
    app.users.invalidate(&id).await.map_err(Failure)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let app = App::start(Database::with_users(1000))?;
    app.users.ready().await;
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    let routes = Router::new().route("/users/{id}", get(show).put(save)).with_state(app);
    Ok(axum::serve(listener, routes).await?)
}

#[tokio::test]
async fn a_new_user_is_shown_once_saved() {
    let app = App::start(Database::with_users(1)).unwrap();
    app.users.ready().await;
    let shown = async || {
        let response = show(State(app.clone()), Path(2)).await.into_response();
        (response.status().as_u16(), response.headers()["x-cache"].to_str().unwrap().to_owned())
    };
    assert_eq!(shown().await, (404, "Gated".into()));
    assert!(save(State(app.clone()), Path(2), Json(User { name: "Ada".into() })).await.is_ok());
    assert_eq!([shown().await, shown().await], [(200, "Loaded".into()), (200, "Hit".into())]);
}
