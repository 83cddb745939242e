package dev.agentquota.deployment;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.deployment.support.ApplicationProcess;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.SpringApplicationAotProcessor;

/** Builds an application with Spring AOT, and runs it with the same or another {@code agent-quota.store}. */
@Tag("integration")
class AotStoreSelectionTest {
    @AutoClose
    private static final DatabaseServer database = DatabaseServer.startPostgres();

    @TempDir
    Path directory;

    @Test
    void sharedStoreThatWasNotBuiltFailsStartup() throws IOException {
        buildApplication("--spring.application.name=plain");

        assertThat(runApplication("jdbc"))
                .contains("agent-quota.store", "it is jdbc at run time")
                .doesNotContain("Running on");
        assertThat(runApplication("local")).contains("Running on LocalStore");
    }

    @Test
    void builtStoreRunsOnlyIfItIsConfigured() throws IOException {
        buildApplication("--agent-quota.store=jdbc");

        assertThat(runApplication("jdbc")).contains("Running on JdbcStore");
        assertThat(runApplication("redis"))
                .contains("built the application with jdbc")
                .doesNotContain("Running on");
    }

    private void buildApplication(String property) throws IOException {
        Path sourceDirectory = directory.resolve("sources");
        String classDirectory = directory.resolve("classes").toString();
        String output = runProcess(
                SpringApplicationAotProcessor.class,
                AotApplication.class.getName(),
                sourceDirectory.toString(),
                directory.resolve("resources").toString(),
                classDirectory,
                "example",
                "app",
                property);
        assertThat(sourceDirectory).as(output).isDirectory();
        try (Stream<Path> files = Files.walk(sourceDirectory)) {
            String[] arguments = Stream.concat(
                            Stream.of("-proc:none", "-cp", getClassPath(), "-d", classDirectory),
                            files.filter(Files::isRegularFile).map(Path::toString))
                    .toArray(String[]::new);
            assertThat(ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments))
                    .isZero();
        }
    }

    private String runApplication(String store) {
        return runProcess(
                AotApplication.class,
                "-Dspring.aot.enabled=true",
                "-Djava.class.path=" + getClassPath(),
                "--agent-quota.store=" + store);
    }

    private String getClassPath() {
        return String.join(
                File.pathSeparator,
                directory.resolve("classes").toString(),
                directory.resolve("resources").toString(),
                System.getProperty("java.class.path"));
    }

    private String runProcess(Class<?> mainClass, String... arguments) {
        List<String> commonArguments = List.of(
                "--spring.config.name=none",
                "--spring.main.web-application-type=none",
                "--spring.datasource.url=" + database.getUrl(),
                "--agent-quota.jdbc.initialize-schema=always");
        try (ApplicationProcess process = new ApplicationProcess(
                directory,
                mainClass,
                Stream.concat(Stream.of(arguments), commonArguments.stream()).toList())) {
            process.awaitExit();
            return process.readOutput();
        }
    }
}
