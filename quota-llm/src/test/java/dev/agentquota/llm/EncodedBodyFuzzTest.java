package dev.agentquota.llm;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNullElse;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.zip.DeflaterOutputStream;
import java.util.zip.GZIPInputStream;
import java.util.zip.GZIPOutputStream;
import java.util.zip.InflaterInputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The parsers of compressed, multipart and binary bodies, on random input that is cut at random places. */
class EncodedBodyFuzzTest extends ModelExchangeFixture {
    private final Random random = new Random(24);

    private byte[] createRandomBytes(int maxLength) {
        byte[] bytes = new byte[random.nextInt(maxLength)];
        random.nextBytes(bytes);
        return bytes;
    }

    private int chooseChunkEnd(byte[] bytes, int from) {
        return Math.min(bytes.length, from + 1 + random.nextInt(random.nextBoolean() ? 3 : 300));
    }

    private byte[] forwardInChunks(ModelExchange exchange, String encoding, byte[] body) {
        MeteredResponse response = exchange.onResponse(200, Map.of("content-encoding", encoding)::get);
        ByteArrayOutputStream forwarded = new ByteArrayOutputStream();
        for (int from = 0, to; from < body.length; from = to) {
            to = chooseChunkEnd(body, from);
            forwarded.writeBytes(
                    requireNonNullElse(response.readChunk(body, from, to), Arrays.copyOfRange(body, from, to)));
        }
        forwarded.writeBytes(response.onEndOfBody());
        return forwarded.toByteArray();
    }

    /** Compresses each part as its own gzip member with a file name, or all parts as one zlib stream. */
    private static byte[] compressParts(String encoding, String... parts) throws IOException {
        ByteArrayOutputStream body = new ByteArrayOutputStream();
        for (String part : encoding.equals("gzip") ? List.of(parts) : List.of(String.join("", parts))) {
            ByteArrayOutputStream member = new ByteArrayOutputStream();
            try (OutputStream out =
                    encoding.equals("gzip") ? new GZIPOutputStream(member) : new DeflaterOutputStream(member)) {
                out.write(toJsonBytes(part));
            }
            byte[] bytes = member.toByteArray();
            int headerLength = 0;
            if (encoding.equals("gzip")) {
                headerLength = 10;
                bytes[3] = 8;
                body.write(bytes, 0, headerLength);
                body.writeBytes("name\0".getBytes(UTF_8));
            }
            body.write(bytes, headerLength, bytes.length - headerLength);
        }
        return body.toByteArray();
    }

    @ParameterizedTest
    @ValueSource(strings = {"gzip", "deflate"})
    void compressedResponseIsChargedAndLosesOnlyAddedUsageChunk(String encoding) throws IOException {
        for (int i = 0; i < 200; i++) {
            resetUsage();
            String usage = createUsageJson(40_000, 2000);
            String content =
                    formatEvents("{'choices':[{'delta':{'content':'" + "Hi ".repeat(random.nextInt(9000)) + "'}}]}");
            byte[] document = compressParts(encoding, usage.substring(0, 20), usage.substring(20));

            assertThat(forwardInChunks(admitExchange(OPENAI_URL, createRequestJson("m", "")), encoding, document))
                    .isEqualTo(document);
            InputStream stream = new ByteArrayInputStream(forwardInChunks(
                    admitExchange(OPENAI_URL, createRequestJson("m", "'stream':true,")),
                    encoding,
                    compressParts(encoding, content, formatEvents(usage, "[DONE]"))));

            assertThat((encoding.equals("gzip") ? new GZIPInputStream(stream) : new InflaterInputStream(stream))
                            .readAllBytes())
                    .isEqualTo(toJsonBytes(content + formatEvents("[DONE]")));
            assertThat(getSpentUsd()).isCloseTo(0.30, within(1e-9));
        }
    }

    @Test
    void offersOnlyEncodingsThatCanBeRead() {
        requestHeaders = Map.of("accept-encoding", "br, gzip;q=0.8, zstd");

        assertThat(admitExchange(OPENAI_URL, createRequestJson("m", ""))
                        .resolveTarget(OPENAI_URL, Map.of())
                        .getHeaders())
                .containsEntry("Accept-Encoding", List.of("gzip;q=0.8"));
    }

    @Test
    void corruptBodyPassesUnchangedAndIsNeverFree() throws IOException {
        configureModels(settings -> settings.price("*", PRICE));
        List<String> paths = List.of(
                "/model/m/converse-stream",
                "/model/m/converse",
                "/v1/interactions",
                "/v1/responses",
                "/v1/messages",
                "/v1/images/generations",
                "/v1/audio/speech",
                "/v1/audio/transcriptions",
                "/v1/models/m:generateContent");
        String response =
                "{'output':[{'type':'image_generation_call','size':'1x2'}],'data':[{}],'duration':1e9,'service_tier':'flex','usage':{'input_tokens':9,"
                        + "'inputTokens':9,'total_input_tokens':9,'iterations':[{'type':'compaction','input_tokens':99999999999999999999}]},"
                        + "'usageMetadata':{'promptTokenCount':5,'promptTokensDetails':[{'modality':'AUDIO','tokenCount':50}]}}";
        for (int i = 0; i < 3000; i++) {
            resetUsage();
            String encoding = List.of("gzip", "deflate", "identity").get(random.nextInt(3));
            byte[] body = random.nextInt(5) == 0
                    ? createRandomBytes(300)
                    : encoding.equals("identity") ? toJsonBytes(response) : compressParts(encoding, response);
            random.ints(body.length == 0 ? 0 : random.nextInt(4), 0, Math.max(1, body.length))
                    .forEach(index -> body[index] = (byte) random.nextInt(256));

            assertThat(forwardInChunks(
                            admitExchange(
                                    "https://provider.example" + paths.get(i % paths.size()),
                                    "{'model':'m','input':'Hi'}"),
                            encoding,
                            body))
                    .isEqualTo(body);
            assertThat(getSpentUsd()).isPositive();
        }
        assertThat(quotas.stats("llm").inFlight()).isZero();
    }

    @Test
    void uploadIsReadAsItPassesWhateverItsFileContains() throws IOException {
        configureModels(settings -> settings.price("listener", ModelPrice.of(BillableItem.AUDIO_MINUTE, 60)));
        ModelEndpoint endpoint = ModelEndpoint.of("https://api.openai.com/v1/audio/transcriptions");
        List<String> fragments = List.of(
                "\r", "\r\n", "\r\n--", "\r\n--boundar", "--boundary", "\r\n\r\n", "name=\"model\"", "x".repeat(7000));
        for (int i = 0; i < 300; i++) {
            resetUsage();
            String file = random.ints(1 + random.nextInt(30), 0, fragments.size())
                    .mapToObj(fragments::get)
                    .collect(Collectors.joining("."));
            byte[] form = ("--boundary\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\n" + file
                            + "\r\n--boundary\r\nContent-Disposition: form-data; name=\"model\"\r\nContent-Length: 8\r\n\r\nlistener\r\n--boundary--\r\n")
                    .getBytes(UTF_8);
            ModelExchange exchange =
                    ModelExchange.openWithoutBody(ModelMeter.of(models), ModelCall.NONE, endpoint, _ -> null, _ -> {});
            exchange.getAttempt().awaitAdmission();
            ByteArrayOutputStream sent = new ByteArrayOutputStream();
            OutputStream upload = exchange.observeUpload().wrapStream(sent);
            for (int from = 0, to; from < form.length; from = to) {
                to = chooseChunkEnd(form, from);
                upload.write(form, from, to - from);
                assertThat(sent.size()).isEqualTo(to);
            }
            exchange.onResponse(200, _ -> null).readBody("Text");

            assertThat(sent.toByteArray()).isEqualTo(form);
            assertThat(getSpentUsd()).isEqualTo(Math.ceilDiv(file.length(), 16_000));
        }
    }
}
