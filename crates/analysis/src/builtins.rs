//! What is known of the databases' own functions.

use crate::catalog::{Function, FunctionBody, FunctionKind};

const MYSQL_AGGREGATES: &str = "avg bit_and bit_or bit_xor count cume_dist dense_rank first_value group_concat \
    json_arrayagg json_objectagg lag last_value lead max median min nth_value ntile percent_rank percentile_cont \
    percentile_disc rank row_number st_collect std stddev stddev_pop stddev_samp sum var_pop var_samp variance";

const MYSQL_UNSTEADY: &str = "connection_id curdate current_date current_role current_time current_timestamp \
    current_user curtime database found_rows get_lock is_free_lock is_used_lock last_insert_id localtime \
    localtimestamp now rand random_bytes release_lock row_count schema session_user sys_guid sysdate system_user \
    user utc_date utc_time utc_timestamp uuid uuid_short version";

const MYSQL_PURE: &str = "abs acos adddate addtime aes_decrypt aes_encrypt any_value ascii asin atan atan2 benchmark \
    bin bin_to_uuid bit_count bit_length ceil ceiling char char_length character_length charset chr coalesce \
    coercibility collation compress concat concat_ws conv convert_tz cos cot crc32 date date_add date_format date_sub \
    datediff day dayname dayofmonth dayofweek dayofyear degrees elt exp export_set extractvalue field find_in_set \
    floor format from_base64 from_days from_unixtime get_format greatest grouping hex hour if ifnull inet6_aton \
    inet6_ntoa inet_aton inet_ntoa insert instr interval is_ipv4 is_ipv4_compat is_ipv4_mapped is_ipv6 is_uuid isnull \
    json_array json_array_append json_array_insert json_compact json_contains json_contains_path json_depth \
    json_detailed json_equals json_exists json_extract json_insert json_keys json_length json_loose json_merge \
    json_merge_patch json_merge_preserve json_normalize json_object json_overlaps json_pretty json_query json_quote \
    json_remove json_replace json_schema_valid json_search json_set json_storage_size json_type json_unquote \
    json_valid json_value last_day lcase least left length ln locate log log10 log2 lower lpad ltrim make_set \
    makedate maketime mbrcontains mbrintersects mbrwithin md5 microsecond mid minute mod month monthname nullif oct \
    octet_length ord period_add period_diff pi point pow power quarter quote radians regexp_instr regexp_like \
    regexp_replace regexp_substr repeat replace reverse right round row rpad rtrim sec_to_time second sha sha1 sha2 \
    sign sin sleep soundex space sqrt st_area st_asbinary st_asgeojson st_astext st_aswkb st_aswkt st_buffer \
    st_centroid st_contains st_distance st_distance_sphere st_geomfromgeojson st_geomfromtext st_geomfromwkb \
    st_intersects st_latitude st_length st_longitude st_pointfromtext st_srid st_within st_x st_y str_to_date strcmp \
    subdate substr substring substring_index subtime tan time time_format time_to_sec timediff timestamp timestampadd \
    timestampdiff to_base64 to_days to_seconds trim truncate ucase uncompress uncompressed_length unhex \
    unix_timestamp upper uuid_to_bin week weekday weekofyear weight_string year yearweek";

/// These are grammar, and so in no catalog.
const POSTGRES_GRAMMAR: &str = "array coalesce greatest grouping least nullif row";
const POSTGRES_UNSTEADY_GRAMMAR: &str = "current_catalog current_date current_role current_schema current_time \
    current_timestamp current_user localtime localtimestamp session_user system_user user";

const POSTGRES_UNSTEADY: &str = "array_sample array_shuffle clock_timestamp current_database current_query \
    current_schemas current_setting gen_random_uuid inet_client_addr inet_client_port inet_server_addr \
    inet_server_port mxid_age now random random_normal set_config statement_timestamp timeofday \
    transaction_timestamp uuidv4 uuidv7 version";

const POSTGRES_READERS: &str = "currval lastval loread nextval setval ts_rewrite ts_stat";

fn lists(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

fn scalar(body: FunctionBody) -> Option<Function> {
    Some(Function { kind: FunctionKind::Scalar, body })
}

/// A bare name in lower case. MySQL's own functions go before stored ones.
pub(crate) fn mysql(name: &str, arguments: usize) -> Option<Function> {
    if lists(MYSQL_AGGREGATES, name) {
        Some(Function { kind: FunctionKind::Aggregate, body: FunctionBody::BuiltIn })
    } else if lists(MYSQL_UNSTEADY, name) || (name == "unix_timestamp" && arguments == 0) {
        scalar(FunctionBody::Unsteady)
    } else if lists(MYSQL_PURE, name) {
        scalar(FunctionBody::BuiltIn)
    } else {
        None
    }
}

/// Whether MySQL has a function of this name, in any case, that gives one value for each row.
pub fn is_mysql_scalar(name: &str) -> bool {
    mysql(&name.to_ascii_lowercase(), 1).is_some_and(|function| function.kind == FunctionKind::Scalar)
}

/// A bare name in lower case that only looks like a function's.
pub(crate) fn postgres_grammar(name: &str) -> Option<Function> {
    if lists(POSTGRES_GRAMMAR, name) {
        scalar(FunctionBody::BuiltIn)
    } else if lists(POSTGRES_UNSTEADY_GRAMMAR, name) {
        scalar(FunctionBody::Unsteady)
    } else {
        None
    }
}

/// What a function of `pg_catalog` depends on.
pub(crate) fn postgres_body(name: &str, arguments: usize) -> FunctionBody {
    let is_about_server = ["pg_", "txid_", "has_"].iter().any(|prefix| name.starts_with(prefix))
        && !name.starts_with("pg_sleep")
        && !lists("pg_column_size pg_size_pretty pg_typeof", name);
    if lists(POSTGRES_READERS, name) || name.contains("_to_xml") || name.starts_with("lo_") {
        FunctionBody::MayReadTables
    } else if is_about_server || lists(POSTGRES_UNSTEADY, name) || (name == "age" && arguments == 1) {
        FunctionBody::Unsteady
    } else {
        FunctionBody::BuiltIn
    }
}

/// Whether a bare word that names no column is a call without parentheses.
pub(crate) fn is_niladic(name: &str) -> bool {
    lists(POSTGRES_UNSTEADY_GRAMMAR, name) || lists("utc_date utc_time utc_timestamp", name)
}

/// Whether PostgreSQL reads this text as a time that depends on the clock.
pub(crate) fn is_relative_time(text: &str) -> bool {
    text.split(' ')
        .any(|word| ["now", "today", "tomorrow", "yesterday"].iter().any(|w| w.eq_ignore_ascii_case(word)))
}

/// Whether an operator that the parser has no name for is PostgreSQL's own.
pub(crate) fn is_postgres_operator(symbol: &str) -> bool {
    lists("-|- <<= >>= ~<~ ~<=~ ~>~ ~>=~ @@@ *= *<> *< *<= *> *>=", symbol)
}
