//! What the administrator decides for all workloads.

/// The controllers' command-line options.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The image for Java code, where a spec names none.
    #[arg(long, default_value = "streamnative/pulsar-functions-java-runner:2.10.0.0-rc10")]
    pub(crate) java_runner_image: String,
    /// The image for Python functions, where a spec names none.
    #[arg(long, default_value = "streamnative/pulsar-functions-python-runner:2.10.0.0-rc10")]
    pub(crate) python_runner_image: String,
    /// The image for Go functions, where a spec names none.
    #[arg(long, default_value = "streamnative/pulsar-functions-go-runner:2.10.0.0-rc10")]
    pub(crate) go_runner_image: String,
    /// The image for a Source or Sink that names neither an image nor a package.
    #[arg(long, default_value = "streamnative/pulsar-all:2.10.0.0-rc10")]
    pub(crate) connector_image: String,
    /// A label for every pod. May be repeated.
    #[arg(long = "resource-label", value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) resource_labels: Vec<(String, String)>,
    /// An annotation for every pod. May be repeated.
    #[arg(long = "resource-annotation", value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) resource_annotations: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it must be KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
