//! TRANSFORM: rows go to a user's program as delimited text, and its output is read back the same way.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use skep_formats::{LocalFile, ReadRequest, Source};
use skep_job::Job;
use skep_planner::plan::ScriptSpec;
use skep_types::{Error, Result, create_batch};

use super::{Operator, PartitionContext, cooperative};
use crate::operators::BatchStream;

/// How much of the program's standard error goes into the log.
const MAX_ERROR_BYTES: u64 = 4096;

/// Runs one copy of the program on all of its input, whose columns are the script's arguments.
pub struct ScriptOperator {
    pub spec: Arc<ScriptSpec>,
    pub scratch_directory: PathBuf,
    pub job: Arc<Job>,
}

impl ScriptOperator {
    /// Runs the program on all of `input`, and returns the file of its standard output.
    async fn run_script(&self, mut input: BatchStream) -> Result<File> {
        let directory = tempfile::tempdir_in(&self.scratch_directory)?;
        for file in &self.spec.files {
            std::os::unix::fs::symlink(file, directory.path().join(file.file_name().unwrap_or_default()))?;
        }
        let scratch_file = || tempfile::tempfile_in(&self.scratch_directory);
        let (mut stdin, stdout, stderr) = (scratch_file()?, scratch_file()?, scratch_file()?);
        let writer = self.spec.input_format.create_writer(stdin.try_clone()?)?;
        let mut thread_writer = writer.clone().create_thread_writer()?;
        while let Some(rows) = input.try_next().await? {
            thread_writer.write(&rows)?;
        }
        thread_writer.flush()?;
        writer.finish()?;
        stdin.rewind()?;

        let mut command = self.create_command(directory.path())?;
        let child = command
            .stdin(stdin)
            .stdout(Stdio::from(stdout.try_clone()?))
            .stderr(stderr.try_clone()?)
            .kill_on_drop(true)
            .status();
        let status =
            child.await.map_err(|error| Error::from(error).context(format!("Cannot run '{}'", self.spec.command)))?;
        let error_output = LocalFile::new("stderr".into(), stderr)?;
        let error_output =
            error_output.read(error_output.size().saturating_sub(MAX_ERROR_BYTES)..error_output.size())?;
        let error_output = String::from_utf8_lossy(&error_output);
        if !status.success() {
            return Err(Error::execution(format!(
                "The script '{}' failed ({status}): {}",
                self.spec.command,
                error_output.trim()
            )));
        }
        error_output.lines().for_each(|line| self.job.warn(line));
        Ok(stdout)
    }

    /// As in Hive, the command is split into words at spaces outside quotes, and no shell sees it.
    fn create_command(&self, directory: &Path) -> Result<tokio::process::Command> {
        let words = skep_hiveql::split_words(&self.spec.command);
        let (program, arguments) =
            words.split_first().ok_or_else(|| Error::execution("The script's command is empty"))?;
        let added = directory.join(program);
        let mut command =
            tokio::process::Command::new(if added.exists() { added.as_os_str() } else { program.as_ref() });
        // The server's own environment may hold its secrets.
        let retained = ["PATH", "HOME", "LANG", "LC_ALL", "TZ"]
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.args(arguments).current_dir(directory).env_clear().envs(retained);
        Ok(command)
    }
}

impl Operator for ScriptOperator {
    fn describe(&self) -> String {
        format!("Transform: {}", self.spec.command)
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let input = context.execute_input()?;
        let output = async move {
            let printed =
                LocalFile::new(format!("the output of '{}'", self.spec.command), self.run_script(input).await?)?;
            let (everything, request) =
                (0..printed.size(), ReadRequest::for_columns((0..context.schema.fields().len()).collect()));
            let batches = self.spec.output_format.read(Arc::new(printed), everything, &request)?;
            Ok::<_, Error>(cooperative(batches.map(move |rows| {
                rows.and_then(|rows| create_batch(context.schema.clone(), rows.columns().to_vec(), rows.num_rows()))
            })))
        };
        Ok(stream::once(output).try_flatten().boxed())
    }
}
