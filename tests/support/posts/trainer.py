import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

config = BertConfig(vocab_size=500, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128)
data = [{"input_ids": torch.randint(500, (64,)), "labels": n % 2} for n in range(320)]
args = TrainingArguments(
    output_dir="results",
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    num_train_epochs=1000,
    eval_strategy="epoch",
    save_strategy="no",
    report_to=[],
)
Trainer(model=BertForSequenceClassification(config), args=args, train_dataset=data, eval_dataset=data).train()
