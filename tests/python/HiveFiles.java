import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.*;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hive.ql.exec.FileSinkOperator.RecordWriter;
import org.apache.hadoop.hive.ql.io.HiveOutputFormat;
import org.apache.hadoop.hive.serde2.AbstractSerDe;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.mapred.*;
import org.apache.hadoop.util.ReflectionUtils;

/**
 * Converts files with Hive's own SerDes and file formats. Each line of the file in the first argument is one job: the
 * input's path, format and SerDe, the output's, and then properties as key=value, all separated by tabs.
 */
public class HiveFiles {
  public static void main(String[] arguments) throws Exception {
    for (String line : Files.readAllLines(Paths.get(arguments[0]))) {
      try {
        convert(line.split("\t"));
      } catch (Throwable error) {
        System.out.println("FAILED " + line.split("\t")[3] + ": " + error);
        error.printStackTrace();
      }
    }
  }

  static final JobConf DEFAULTS = new JobConf();

  @SuppressWarnings({"unchecked", "rawtypes"})
  static void convert(String[] job) throws Exception {
    // Loads the default settings once, for every copy to share.
    DEFAULTS.size();
    JobConf conf = new JobConf(DEFAULTS);
    Properties properties = new Properties();
    for (String pair : Arrays.copyOfRange(job, 6, job.length)) {
      String[] parts = pair.split("=", 2);
      properties.put(parts[0], parts[1]);
      conf.set(parts[0], parts[1]);
    }
    AbstractSerDe from = newInstance(job[2], conf), to = newInstance(job[5], conf);
    from.initialize(conf, (Properties) properties.clone());
    to.initialize(conf, properties);
    boolean compresses = conf.getBoolean("mapreduce.output.fileoutputformat.compress", false);
    RecordWriter writer = HiveFiles.<HiveOutputFormat>newInstance(job[4], conf)
        .getHiveRecordWriter(conf, new Path(job[3]), to.getSerializedClass(), compresses, properties, Reporter.NULL);

    // Two splits, so that sync markers are exercised.
    long size = Files.size(Paths.get(job[0])), middle = job[1].endsWith("TextInputFormat") ? size : size / 2;
    for (long[] range : new long[][] {{0, middle}, {middle, size - middle}}) {
      if (range[1] == 0) continue;
      FileSplit split = new FileSplit(new Path("file://" + job[0]), range[0], range[1], new String[0]);
      RecordReader reader = HiveFiles.<InputFormat>newInstance(job[1], conf).getRecordReader(split, conf, Reporter.NULL);
      Object key = reader.createKey(), value = reader.createValue();
      while (reader.next(key, value)) {
        writer.write(to.serialize(from.deserialize((Writable) value), from.getObjectInspector()));
      }
      reader.close();
    }
    writer.close(false);
  }

  @SuppressWarnings("unchecked")
  static <T> T newInstance(String name, JobConf conf) throws Exception {
    return (T) ReflectionUtils.newInstance(Class.forName(name), conf);
  }
}
