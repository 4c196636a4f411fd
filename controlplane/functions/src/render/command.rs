//! The runner container's command: download the code, find the pod's ordinal, start the runner.

use super::{
    GRPC_PORT, METRICS_PORT, TLS_DIRECTORY, details,
    shell::{Word, script, words},
};
use crate::{
    api::{Java, Pulsar, Tls},
    component::{Code, Component, Runtime, given},
    validate::{Invalid, Valid, require},
};

/// Linux takes 128 KiB in one argument, and `$(VAR)` needs room to grow.
const MAX_SCRIPT_BYTES: usize = 120 * 1024;

const SHARD: &str = "${SHARD_ID}";
const BROKER_URL: &str = r#""$brokerServiceURL""#;
const AUTH_PLUGIN: &str = r#""$clientAuthenticationPlugin""#;
const AUTH_PARAMETERS: &str = r#""$clientAuthenticationParameters""#;
const INSECURE_SWITCH: &str =
    r#"`[ "$tlsAllowInsecureConnection" = true ] && echo --tls-allow-insecure`"#;
const VERIFY_SWITCH: &str =
    r#"`[ "$tlsHostnameVerificationEnable" = false ] || echo --tls-enable-hostname-verification`"#;

/// The script for `sh -c`.
pub(super) fn command(Valid { component, code, .. }: Valid<'_>) -> Result<String, Invalid> {
    let mut steps = Vec::new();
    if !code.location.is_empty() {
        steps.push(download(&component.common.pulsar, code));
    }
    steps.push(words![Word::syntax("SHARD_ID=${POD_NAME##*-}")]);
    steps.push(words!["echo", Word::from("shardId=").and(Word::syntax(SHARD))]);
    match code.runtime {
        Runtime::Java(java) => steps.push(run_java(component, java)),
        Runtime::Python => steps.push(run_python(component, code.file)),
        Runtime::Go => steps.extend(run_go(component, code.file)),
    }
    let script = script(&steps);
    require(!script.contains('\0'), "spec", "a name or path holds a NUL character")?;
    let config = if component.processing().is_some() { "func" } else { component.word() };
    let size = script.len();
    let problem = format!("makes a command of {size} bytes, and {MAX_SCRIPT_BYTES} fit");
    require(size <= MAX_SCRIPT_BYTES, format!("spec.{config}Config"), problem)?;
    Ok(script)
}

fn download(pulsar: &Pulsar, code: Code<'_>) -> Vec<Word> {
    let url = Word::syntax(r#""$webServiceURL""#);
    let mut step = words!["/pulsar/bin/pulsar-admin", "--admin-url", url];
    if !pulsar.auth_secret.is_empty() {
        step.extend(words!["--auth-plugin", Word::syntax(AUTH_PLUGIN)]);
        step.extend(words!["--auth-params", Word::syntax(AUTH_PARAMETERS)]);
    }
    if let Some(tls) = TlsWords::of(pulsar) {
        // pulsar-admin refuses a value after these, so for a Secret's the shell has to decide.
        if let Some(Tls { allow_insecure, hostname_verification, .. }) = pulsar.tls_config {
            step.extend(allow_insecure.then(|| "--tls-allow-insecure".into()));
            step.extend(hostname_verification.then(|| "--tls-enable-hostname-verification".into()));
        } else {
            step.extend([INSECURE_SWITCH, VERIFY_SWITCH].map(Word::syntax));
        }
        step.extend(option("--tls-trust-cert-path", tls.certificate));
    }
    step.extend(match code.package() {
        Some(_) => words!["packages", "download", code.location, "--path", code.file],
        None => words![
            "functions",
            "download",
            "--path",
            code.location,
            "--destination-file",
            code.file
        ],
    });
    step
}

fn run_java(component: Component<'_>, java: &Java) -> Vec<Word> {
    let extra = given(&java.extra_dependencies_dir).map(|directory| format!(":{directory}/*"));
    let mut step = words![
        "exec",
        "java",
        "-cp",
        format!("/pulsar/instances/java-instance.jar{}", extra.unwrap_or_default()),
        "-Dpulsar.functions.instance.classpath=/pulsar/lib/*",
        "-Dlog4j.configurationFile=kubernetes_instance_log4j2.xml",
        "-Dpulsar.function.log.dir=logs/functions",
        Word::from("-Dpulsar.function.log.file=").and(log_file(component)),
    ];
    step.extend(component.request("memory").map(|it| format!("-Xmx{}", decimal(it.ceil())).into()));
    step.extend(words![
        "org.apache.pulsar.functions.instance.JavaInstanceMain",
        "--jar",
        &java.jar
    ]);
    step.extend(instance_options(component, "org.apache.pulsar.functions."));
    let store = component.processing().and_then(|it| it.stateful_config.pulsar.as_ref());
    let provider = store.and_then(|store| given(&store.java_provider.class_name));
    step.extend(option("--state_storage_impl_class", provider));
    step
}

fn run_python(component: Component<'_>, file: &str) -> Vec<Word> {
    let mut step =
        words!["exec", "python", "/pulsar/instances/python-instance/python_instance_main.py"];
    step.extend(words!["--py", file, "--logging_directory", "logs/functions"]);
    step.extend(words!["--logging_file", log_file(component), "--logging_config_file"]);
    step.push("/pulsar/conf/functions-logging/console_logging_config.ini".into());
    step.extend(instance_options(component, ""));
    step
}

fn run_go(component: Component<'_>, file: &str) -> [Vec<Word>; 3] {
    // What only the pod knows is spliced in at the front of the JSON object.
    let config = Word::syntax("GO_FUNCTION_CONF=")
        .and(r#"{"pulsarServiceURL":""#)
        .and(Word::syntax(BROKER_URL))
        .and(r#"","instanceID":"#)
        .and(Word::syntax(SHARD))
        .and(r#","funcID":""#)
        .and(function_id(component))
        .and(details::for_go(component).replacen('{', "\",", 1));
    // The shell would look for a bare name on its PATH, and not where it was downloaded to.
    let is_anchored = ["/", "./", "$("].iter().any(|start| file.starts_with(start));
    let program = if is_anchored { file.to_owned() } else { format!("./{file}") };
    [
        words![config],
        words!["chmod", "+x", &program],
        words!["exec", program, "-instance-conf", Word::syntax(r#""$GO_FUNCTION_CONF""#)],
    ]
}

/// What the Java and Python runners both take. `package` holds the runner's classes.
fn instance_options(component: Component<'_>, package: &str) -> Vec<Word> {
    let pulsar = &component.common.pulsar;
    let has_auth = !pulsar.auth_secret.is_empty();
    let tls = TlsWords::of(pulsar);
    let secrets = (!component.common.secrets_map.is_empty())
        .then(|| format!("{package}secretsprovider.EnvironmentBasedSecretsProvider"));
    let store = component.processing().and_then(|it| it.stateful_config.pulsar.as_ref());
    let options = [
        words!["--instance_id", Word::syntax(SHARD)],
        words!["--function_id", function_id(component)],
        words!["--function_version", "0"],
        words!["--function_details", details::for_runner(component)],
        words!["--pulsar_serviceurl", Word::syntax(BROKER_URL)],
        words!["--max_buffered_tuples", details::MAX_BUFFERED_TUPLES.to_string()],
        words!["--port", GRPC_PORT.to_string()],
        words!["--metrics_port", METRICS_PORT.to_string()],
        words!["--expected_healthcheck_interval", "-1"],
        words!["--cluster_name", component.cluster_name()],
        option("--client_auth_plugin", has_auth.then(|| Word::syntax(AUTH_PLUGIN))),
        option("--client_auth_params", has_auth.then(|| Word::syntax(AUTH_PARAMETERS))),
        words!["--use_tls", tls.is_some().to_string()],
        option("--tls_allow_insecure", tls.as_ref().map(|it| it.allow_insecure.clone())),
        option(
            "--hostname_verification_enabled",
            tls.as_ref().map(|it| it.verify_hostname.clone()),
        ),
        option("--tls_trust_cert_path", tls.and_then(|it| it.certificate)),
        option("--secrets_provider", secrets),
        option("--state_storage_serviceurl", store.map(|it| &it.service_url)),
    ];
    options.concat()
}

/// The TLS settings, from the spec or from the variables of its `tlsSecret`.
struct TlsWords {
    allow_insecure: Word,
    verify_hostname: Word,
    certificate: Option<Word>,
}

impl TlsWords {
    fn of(pulsar: &Pulsar) -> Option<Self> {
        match &pulsar.tls_config {
            Some(tls) => tls.enabled.then(|| Self {
                allow_insecure: tls.allow_insecure.to_string().into(),
                verify_hostname: tls.hostname_verification.to_string().into(),
                certificate: given(&tls.cert_secret_key)
                    .map(|key| format!("{TLS_DIRECTORY}/{key}").into()),
            }),
            None => given(&pulsar.tls_secret).map(|_| Self {
                allow_insecure: Word::syntax(r#""${tlsAllowInsecureConnection:-false}""#),
                verify_hostname: Word::syntax(r#""${tlsHostnameVerificationEnable:-true}""#),
                certificate: Some(Word::syntax(r#""$tlsTrustCertsFilePath""#)),
            }),
        }
    }
}

fn option(name: &str, value: Option<impl Into<Word>>) -> Vec<Word> {
    value.map_or_else(Vec::new, |value| vec![name.into(), value.into()])
}

fn function_id(component: Component<'_>) -> Word {
    Word::syntax(SHARD).and(format!("-{}", component.uid()))
}

fn log_file(component: Component<'_>) -> Word {
    Word::from(format!("{}-", component.pulsar_name())).and(Word::syntax(SHARD))
}

/// A number with the largest decimal suffix that leaves it whole. Java knows no `Gi`.
fn decimal(number: i128) -> String {
    let units =
        [("T", 4), ("G", 3), ("M", 2), ("k", 1)].map(|(it, power)| (it, 1000_i128.pow(power)));
    let (suffix, unit) = units.into_iter().find(|(_, unit)| number % unit == 0).unwrap_or(("", 1));
    format!("{}{suffix}", number / unit)
}
