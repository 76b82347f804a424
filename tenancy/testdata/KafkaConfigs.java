import java.util.*;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.server.config.ServerTopicConfigSynonyms;
import org.apache.kafka.storage.internals.log.LogConfig;

/**
 * Prints what Apache Kafka says of its topic configs. From the repository's root:
 *
 *   java -cp '.tools/kafka/lib/*' tenancy/testdata/KafkaConfigs.java > tenancy/testdata/kafka-configs.tsv
 *
 * The first line has the probes. Each other line has a name, its type, its default, its broker config, and
 * a letter for each probe: y if Kafka accepts it for that config, n if not.
 */
public class KafkaConfigs {
    static final String[] PROBES = {
        "", " 5 ", "+5", "-131073", "-131072", "-3", "-2", "-1", "0", "1", "3", "4", "9", "10", "17", "18", "22", "23",
        "1048575", "1048576", "2147483639", "2147483640", "2147483647", "2147483648", "9223372036854775807",
        "9223372036854775808", "0.5", "1.5", "1e-1", "true", "FALSE", "yes", "delete", "compact, delete", "delete,delete",
        "delete,", "Delete", "producer", "uncompressed", "none", "zstd", "GZIP", "CreateTime", "LogAppendTime", "*", "*,0:1",
        "0:1, 1:2", "0:", "1h", "1MiB",
    };

    public static void main(String[] args) {
        System.out.println(String.join("\t", PROBES));
        for (var key : new TreeMap<>(LogConfig.configKeys()).values()) {
            var verdicts = new StringBuilder();
            for (var probe : PROBES) {
                try {
                    LogConfig.validate(Map.of(key.name, probe));
                    verdicts.append('y');
                } catch (RuntimeException e) {
                    boolean needsTiering = String.valueOf(e.getMessage()).contains("Tiered Storage");
                    verdicts.append(needsTiering ? 'y' : 'n');
                }
            }
            var fallback = key.defaultValue == null ? "" : ConfigDef.convertToString(key.defaultValue, key.type);
            var broker = ServerTopicConfigSynonyms.TOPIC_CONFIG_SYNONYMS.getOrDefault(key.name, "");
            System.out.println(String.join("\t", key.name, key.type.name(), fallback, broker, verdicts));
        }
    }
}
