import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools one after another in this JVM, since starting one for each costs seconds. The body of a POST to
 * /run is a class in org.apache.kafka.tools and its arguments, one on each line. The reply is what the tool printed,
 * with status 200 if it would have exited with 0.
 *
 * <p>Usage: ToolServer PORT
 */
public final class ToolServer {
    private ToolServer() {}

    public static void main(String[] args) throws IOException {
        System.setIn(new ByteArrayInputStream(new byte[0]));
        var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(args[0])), 0);
        server.createContext("/ready", exchange -> reply(exchange, true, new byte[0]));
        server.createContext("/run", ToolServer::run);
        server.start();
    }

    private static void run(HttpExchange exchange) throws IOException {
        String[] words = new String(exchange.getRequestBody().readAllBytes(), StandardCharsets.UTF_8).split("\n");
        var output = new ByteArrayOutputStream();
        var printer = new PrintStream(output, true, StandardCharsets.UTF_8);
        System.setOut(printer);
        System.setErr(printer);
        var status = new CompletableFuture<Integer>();
        Exit.setExitProcedure((code, message) -> {
            status.complete(code);
            printer.close(); // Some tools catch what follows, and print it.
            throw new IllegalStateException("the tool exited");
        });
        try {
            Object arguments = Arrays.copyOfRange(words, 1, words.length);
            Class.forName("org.apache.kafka.tools." + words[0]).getMethod("main", String[].class).invoke(null, arguments);
            status.complete(0);
        } catch (ReflectiveOperationException e) {
            if (status.complete(1)) {
                (e instanceof InvocationTargetException ? e.getCause() : e).printStackTrace(printer);
            }
        }
        reply(exchange, status.join() == 0, output.toByteArray());
    }

    private static void reply(HttpExchange exchange, boolean succeeded, byte[] body) throws IOException {
        try (exchange) {
            exchange.sendResponseHeaders(succeeded ? 200 : 500, 0);
            exchange.getResponseBody().write(body);
        }
    }
}
