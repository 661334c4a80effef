//! Refuses SQL from which row-level security would keep rows, since those would read as absent.
//!
//! The catalog shows what tables and views lead to. A function's text shows only some of what it reads, so a statement
//! that reaches one also runs with `row_security` off, which makes the server refuse where it would filter.

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::DefinitionError;
use crate::postgres::Postgres;
use crate::postgres::session::end_transaction;
use crate::sql::{Driver, Fault, Outline};

/// Each relation that the tables `$1` and the functions `$2` lead to, with the role whose policies apply. Then each
/// function on the way that can run SQL, with whether it can make that SQL up (`is_dynamic`).
///
/// A view reads as its owner, unless it is a `security_invoker`. A function reads as its caller, unless it is
/// a SECURITY DEFINER. Only a function's text tells which tables it reads, unless it is BEGIN ATOMIC.
const REACHED: &str = r#"
WITH RECURSIVE me AS (SELECT oid FROM pg_roles WHERE rolname = current_user),
reached(class, oid, reader, caller, name) AS (
    SELECT 'pg_class'::regclass::oid, to_regclass(name)::oid, me.oid, me.oid, name FROM unnest($1) AS name, me
  UNION
    SELECT 'pg_proc'::regclass::oid, p.oid, me.oid, me.oid, NULL FROM pg_proc p, me WHERE proname = ANY($2::name[])
  UNION
    SELECT next.*, NULL FROM reached, LATERAL (
        SELECT refclassid, refobjid, CASE WHEN is_invoker THEN caller ELSE relowner END, caller
        FROM pg_class v JOIN pg_rewrite w ON ev_class = v.oid AND ev_type = '1'
        JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = w.oid,
        LATERAL (SELECT bool_or(option_value::bool) FROM pg_options_to_table(reloptions)
                 WHERE option_name = 'security_invoker') AS options(is_invoker)
        WHERE class = 'pg_class'::regclass AND v.oid = reached.oid AND relkind = 'v' AND refobjid <> v.oid
      UNION ALL
        SELECT used.*, runner, runner
        FROM pg_proc p, LATERAL (SELECT CASE WHEN prosecdef THEN proowner ELSE caller END) AS role(runner),
        LATERAL (
            SELECT refclassid, refobjid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid
          UNION ALL
            SELECT 'pg_class'::regclass::oid, c.oid
            FROM regexp_matches(prosrc, '\m(?:from|join)\s+(?:"?(\w+)"?\.)?"?(\w+)', 'gi') AS found(part)
            JOIN pg_class c ON relname IN (part[2]::name, lower(part[2])::name)
            JOIN pg_namespace n ON n.oid = relnamespace
            WHERE coalesce(lower(nspname) = lower(part[1]), pg_table_is_visible(c.oid))
          UNION ALL
            SELECT 'pg_class'::regclass::oid, c.oid
            FROM regexp_matches(prosrc, '''(\w+)''', 'g') AS found(part) JOIN pg_class c ON relname = part[1]::name
            WHERE prosrc ~* '\mexecute\M' AND pg_table_is_visible(c.oid)
          UNION ALL
            SELECT 'pg_proc'::regclass::oid, called.oid
            FROM regexp_matches(prosrc, '(\w+)"?\s*\(', 'g') AS found(part)
            JOIN pg_proc called ON called.proname IN (part[1]::name, lower(part[1])::name)
        ) AS used
        WHERE class = 'pg_proc'::regclass AND p.oid = reached.oid AND pronamespace <> 'pg_catalog'::regnamespace
    ) AS next
)
SELECT c.oid, c.oid::regclass::text AS relation, quote_ident(rolname) AS reader, quote_literal(name) AS literal,
       name IS NOT NULL AND relkind <> 'v' AND NOT relrowsecurity AS is_plain, {VERSION} AS version,
       is_subject
       AND NOT (SELECT coalesce(bool_or(polpermissive AND is_open) AND bool_and(polpermissive OR is_open), false)
                FROM pg_policy, LATERAL (SELECT coalesce(pg_get_expr(polqual, polrelid) = 'true', false)) AS p(is_open)
                WHERE polrelid = c.oid AND polcmd IN ('r', '*')
                  AND EXISTS (SELECT FROM unnest(polroles) AS role
                              WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(r.oid, role, 'USAGE') END)) AS hides_rows,
       is_subject, NULL::bool AS is_dynamic
FROM reached JOIN pg_class c ON class = 'pg_class'::regclass AND c.oid = reached.oid JOIN pg_roles r ON r.oid = reader,
LATERAL (SELECT relrowsecurity AND NOT rolsuper AND NOT rolbypassrls
                AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE'))) AS policies(is_subject)
UNION ALL
SELECT p.oid, NULL, NULL, NULL, NULL, p.xmin::text, NULL, NULL,
       lanname NOT IN ('sql', 'plpgsql') OR prosrc ~* '\mexecute\M'
FROM reached JOIN pg_proc p ON class = 'pg_proc'::regclass AND p.oid = reached.oid JOIN pg_language l ON l.oid = prolang
WHERE CASE WHEN pronamespace = 'pg_catalog'::regnamespace THEN proname ~ '_to_xml|^ts_stat$'
           ELSE lanname NOT IN ('c', 'internal') END"#;

/// Differs once the relation `c`, its policies or its definition have changed. It holds no quote.
const VERSION: &str = "concat(c.xmin, row_security_active(c.oid), \
                       ARRAY(SELECT xmin FROM pg_policy WHERE polrelid = c.oid ORDER BY oid), \
                       ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = c.oid ORDER BY oid))";

/// What each load must do so that no policy hides rows from it.
#[derive(Clone)]
pub(crate) struct Guard {
    /// An SQL condition that is true while the relations and their policies are unchanged.
    pub unchanged: String,
    pub turns_row_security_off: bool,
}

/// Fails if row-level security would hide rows.
pub(super) async fn verify(client: &Client, setting: &'static str, sql: &str) -> Result<Guard, Fault> {
    let outline = Outline::parse(sql, Postgres::SYNTAX).expect("a template's SQL has been parsed before");
    let tables: Vec<_> = outline.tables().iter().map(|table| table.name.quoted(Postgres::SYNTAX)).collect();
    let functions = outline.functions();
    let parameters = [(&tables as _, Type::TEXT_ARRAY), (&functions as _, Type::TEXT_ARRAY)];
    let mut unchanged = vec!["true".to_owned()];
    // The planner takes this query for a costly one, and would spend a second compiling it.
    client.batch_execute("BEGIN; SET LOCAL jit = off").await?;
    let reached = client.query_typed(&REACHED.replace("{VERSION}", VERSION), &parameters).await;
    end_transaction(client).await?;
    let reached = reached?;
    let (functions, relations): (Vec<_>, Vec<_>) =
        reached.iter().partition(|row| row.get::<_, Option<bool>>("is_dynamic").is_some());
    for row in &relations {
        let text = |column| row.get::<_, &str>(column);
        if row.get("hides_rows") {
            let problem = format!("row-level security on `{}` would make rows look absent", text("relation"));
            let remedy = format!(
                "give the role {}, which reads it, BYPASSRLS or a policy FOR SELECT USING (true)",
                text("reader")
            );
            return Err(DefinitionError::new(setting, problem, remedy).into());
        }
        // For a plain table, a load need not query the catalog.
        unchanged.push(if row.get("is_plain") {
            format!("NOT row_security_active({}::text)", text("literal"))
        } else {
            let oid: u32 = row.get("oid");
            format!("(SELECT {VERSION} FROM pg_class c WHERE c.oid = '{oid}') = '{}'", text("version"))
        });
    }
    // With `row_security` off, the server would also refuse a table whose policy lets every row through.
    let needs_policy = relations.iter().any(|row| row.get("is_subject"));
    let is_dynamic = functions.iter().any(|row| row.get("is_dynamic"));
    for row in functions.iter().filter(|_| needs_policy) {
        let oid: u32 = row.get("oid");
        let version: &str = row.get("version");
        unchanged.push(format!("(SELECT xmin::text FROM pg_proc WHERE oid = '{oid}') = '{version}'"));
    }
    if is_dynamic && let Some(row) = relations.iter().find(|row| row.get("is_subject")) {
        let text = |column| row.get::<_, &str>(column);
        let problem = format!(
            "row-level security on `{}` must stay in force, so a function's dynamic SQL could lose rows unnoticed",
            text("relation")
        );
        let remedy = format!("give the role {} BYPASSRLS", text("reader"));
        return Err(DefinitionError::new(setting, problem, remedy).into());
    }
    Ok(Guard {
        unchanged: unchanged.join(" AND "),
        turns_row_security_off: !functions.is_empty() && !needs_policy,
    })
}
