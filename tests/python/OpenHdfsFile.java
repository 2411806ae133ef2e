import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/** Writes the numbers below ROW_COUNT to PATH, one on a line, and keeps the file open until standard input ends. */
public class OpenHdfsFile {
    public static void main(String[] arguments) throws Exception {
        try (FSDataOutputStream output = FileSystem.get(new Configuration()).create(new Path(arguments[0]))) {
            for (int row = 0; row < Integer.parseInt(arguments[1]); row++) {
                output.writeBytes(String.format("%09d\n", row));
            }
            output.hflush();
            System.out.println("flushed");
            System.in.read();
        }
    }
}
