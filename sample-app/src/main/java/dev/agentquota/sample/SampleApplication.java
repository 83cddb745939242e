package dev.agentquota.sample;

import io.modelcontextprotocol.client.McpClient;
import io.modelcontextprotocol.client.McpSyncClient;
import io.modelcontextprotocol.client.transport.HttpClientStreamableHttpTransport;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;

/** Starts the sample. */
@SpringBootApplication
public class SampleApplication {
    public static void main(String[] args) {
        SpringApplication.run(SampleApplication.class, args);
    }

    /** Needs no quota code: {@code agent-quota.ai.quotas} meters each call of a client from Boot's builder. */
    @Bean
    ChatClient model(ChatClient.Builder builder) {
        return builder.build();
    }

    /** Needs no quota code either: {@code agent-quota.tools} finds the server's tool by its name. */
    @Bean
    McpSyncClient searchClient(@Value("${search.url}") String url) {
        return McpClient.sync(HttpClientStreamableHttpTransport.builder(url).build())
                .build();
    }
}
