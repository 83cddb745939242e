package dev.agentquota.replay;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.okhttp.MeteredOkHttp;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.SequenceInputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.OptionalDouble;
import okhttp3.MediaType;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okhttp3.Request;
import okhttp3.RequestBody;
import okhttp3.Response;
import okhttp3.ResponseBody;
import okio.Okio;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/**
 * Compares our charge for recorded responses with their reference charge. Each line of the input has {@code id}, {@code url}, {@code
 * request}, one of {@code response}, {@code events} and {@code lines}, and {@code expect.usd}. An interceptor answers every request
 * from memory, so nothing is sent to the recorded hosts.
 */
final class RecordedUsageReplay {
    private static final Instant REPLAY_TIME = Instant.parse("2027-01-06T12:00:00Z");
    private static final double TOLERANCE = 0.005;
    private static final MediaType JSON = MediaType.get("application/json");

    private RecordedUsageReplay() {}

    static void printComparison(Path file) throws IOException {
        int pricedCount = 0;
        int matchCount = 0;
        int refusedCount = 0;
        double chargedSum = 0;
        double expectedSum = 0;
        JsonMapper mapper = new JsonMapper();
        for (String line : Files.readAllLines(file)) {
            JsonNode row = mapper.readTree(line);
            if (!row.at("/expect/usd").isNumber()) {
                continue;
            }
            double expected = row.at("/expect/usd").asDouble();
            OptionalDouble charged = replayRow(row);
            if (charged.isEmpty()) {
                refusedCount++;
                System.out.printf(
                        "%s %s: refused, as its model has no price%n",
                        row.path("id").asString(), row.at("/request/model"));
                continue;
            }
            pricedCount++;
            chargedSum += charged.getAsDouble();
            expectedSum += expected;
            if (Math.abs(charged.getAsDouble() - expected) <= expected * TOLERANCE + 1e-9) {
                matchCount++;
            } else {
                System.out.printf(
                        Locale.ROOT,
                        "%s %s: charged %.7f, expected %.7f%n",
                        row.path("id").asString(),
                        row.at("/request/model"),
                        charged.getAsDouble(),
                        expected);
            }
        }
        System.out.printf(
                Locale.ROOT,
                "%d of %d responses (%.1f%%) within 0.5%%; %d refused. Charged %.4f of %.4f usd (%.1f%%).%n",
                matchCount,
                pricedCount,
                100.0 * matchCount / pricedCount,
                refusedCount,
                chargedSum,
                expectedSum,
                100 * chargedSum / expectedSum);
    }

    /** Returns the usd that {@code row} is charged, or nothing if its request is refused. */
    private static OptionalDouble replayRow(JsonNode row) throws IOException {
        try (Quotas quotas = Quotas.builder()
                .timeSource(new ManualTimeSource(REPLAY_TIME))
                .quota("budget", quota -> quota.totalRate("1000 usd/day"))
                .build()) {
            OkHttpClient client = MeteredOkHttp.client(
                            ModelQuotas.builder(quotas).quotas("budget").build(), new OkHttpClient())
                    .newBuilder()
                    .addInterceptor(chain -> new Response.Builder()
                            .request(chain.request())
                            .protocol(Protocol.HTTP_1_1)
                            .code(200)
                            .message("OK")
                            .body(ResponseBody.create(Okio.buffer(Okio.source(createBody(row))), JSON, -1))
                            .build())
                    .build();
            Request request = new Request.Builder()
                    .url(row.path("url").asString())
                    .post(RequestBody.create(row.path("request").toString(), JSON))
                    .build();
            try (Response response = client.newCall(request).execute()) {
                requireNonNull(response.body()).bytes();
            } catch (IllegalArgumentException noPrice) {
                return OptionalDouble.empty();
            }
            return OptionalDouble.of(
                    quotas.snapshot("budget").total().getFirst().used());
        }
    }

    /** Returns a body that yields one event or line for each read. */
    private static InputStream createBody(JsonNode row) {
        List<String> chunks = new ArrayList<>();
        row.path("events")
                .forEach(event ->
                        chunks.add("data: " + (event.isString() ? event.asString() : event.toString()) + "\n\n"));
        row.path("lines").forEach(line -> chunks.add(line + "\n"));
        if (row.has("response")) {
            chunks.add(row.path("response").toString());
        }
        return new SequenceInputStream(Collections.enumeration(chunks.stream()
                .map(chunk -> new ByteArrayInputStream(chunk.getBytes(UTF_8)))
                .toList()));
    }
}
